use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{GetParams, ListParams};
use kube::core::ObjectList;
use kube::{Api, Client, Resource};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::object::requests_for;
use super::{ApiError, ApiErrorKind, NamespacedName, Object, Record, Stored, Update};

/// One page of whole objects is in memory at a time.
pub const PAGE_SIZE: u32 = 250;

/// The entries of a Secret or a ConfigMap.
pub type Entries = BTreeMap<String, Vec<u8>>;

/// Which objects to list. The default is all.
#[derive(Debug, Clone, Default)]
pub struct Selection {
    pub namespace: Option<String>,
    pub labels: Option<String>,
    pub fields: Option<String>,
}

impl Selection {
    /// `None` for all namespaces.
    pub fn within(namespace: Option<&str>) -> Self {
        Self { namespace: namespace.map(Into::into), ..Self::default() }
    }
}

/// Every answer is the API server's present truth, never a cache's.
#[derive(Clone)]
pub struct Reader(pub Client);

impl Reader {
    /// `None` if there is no such object, or it is of no interest.
    pub async fn get<T: Record>(&self, key: &str) -> Result<Option<Arc<Stored<T>>>, ApiError> {
        let object: Option<Object<T>> = self.fetch::<T::Kind, _>(key).await?;
        object.map_or(Ok(None), |object| object.content.into_record())
    }

    /// The pages are of one moment.
    pub async fn list<T: Record>(
        &self,
        selection: &Selection,
        mut receive: impl FnMut(Update<T>),
    ) -> Result<(), ApiError> {
        let mut params = ListParams {
            label_selector: selection.labels.clone(),
            field_selector: selection.fields.clone(),
            limit: Some(PAGE_SIZE),
            ..Default::default()
        };
        receive(Update::ListStarted);
        loop {
            let page = self.page(selection.namespace.as_deref(), &params).await?;
            page.items.into_iter().map(Update::Listed).for_each(&mut receive);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                receive(Update::ListEnded);
                return Ok(());
            }
        }
    }

    /// Fails if any of the objects cannot be read.
    pub async fn collect<T: Record>(&self, selection: &Selection) -> Result<Vec<Arc<Stored<T>>>, ApiError> {
        self.collect_if(selection, |_| true).await
    }

    /// Likewise, for a few objects among many.
    pub async fn collect_if<T: Record>(
        &self,
        selection: &Selection,
        is_wanted: impl Fn(&Stored<T>) -> bool,
    ) -> Result<Vec<Arc<Stored<T>>>, ApiError> {
        let mut records = Vec::new();
        let keep = |update| {
            if let Update::Listed(Object { content, .. }) = update {
                records.extend(
                    content.into_record().map(|read| read.filter(|record| is_wanted(record))).transpose(),
                );
            }
        };
        self.list(selection, keep).await?;
        records.into_iter().collect()
    }

    /// The resourceVersion that a list would have now.
    pub async fn latest_version<T: Record>(&self) -> Result<Option<u64>, ApiError> {
        let page = self.page::<T>(None, &ListParams::default().limit(1)).await?;
        Ok(page.metadata.resource_version.and_then(|version| version.parse().ok()))
    }

    async fn page<T: Record>(
        &self,
        namespace: Option<&str>,
        params: &ListParams,
    ) -> Result<ObjectList<Object<T>>, ApiError> {
        let api = match namespace {
            Some(namespace) => Api::namespaced_with(self.0.clone(), namespace, &()),
            None => Api::all(self.0.clone()),
        };
        api.list(params)
            .await
            .map_err(|error| ApiError::new(format!("list {}", T::Kind::plural(&())), &error))
    }

    pub async fn secret(&self, name: &NamespacedName) -> Result<Option<Entries>, ApiError> {
        let secret: Option<Data<ByteString>> = self.fetch::<Secret, _>(&name.0).await?;
        Ok(secret.map(|secret| secret.entries(|value| value.0)))
    }

    pub async fn config_map(&self, name: &NamespacedName) -> Result<Option<Entries>, ApiError> {
        let config_map: Option<Data<String>> = self.fetch::<ConfigMap, _>(&name.0).await?;
        Ok(config_map.map(|config_map| config_map.entries(String::into_bytes)))
    }

    /// The 30 of 1.30.
    pub async fn minor_version(&self) -> Result<u32, ApiError> {
        const ACTION: &str = "read the Kubernetes version";
        let version = self.0.apiserver_version().await.map_err(|error| ApiError::new(ACTION, &error))?;
        // `minor` may be empty or "30+", but `git_version` is always like v1.30.3.
        let minor = version.git_version.split('.').nth(1).and_then(|minor| minor.parse().ok());
        minor.ok_or_else(|| ApiError::unreadable(ACTION, format!("it is {:?}", version.git_version)))
    }

    async fn fetch<K, T>(&self, key: &str) -> Result<Option<T>, ApiError>
    where
        K: Resource<DynamicType = ()>,
        T: DeserializeOwned,
    {
        let (requests, name) = requests_for::<K>(key);
        let request = requests.get(name, &GetParams::default()).map_err(kube::Error::BuildRequest);
        let answer = async { self.0.request(request?).await }.await;
        match answer.map_err(|error| ApiError::new(format!("read {} {key}", K::kind(&())), &error)) {
            Err(error) if error.kind == ApiErrorKind::NotFound => Ok(None),
            answer => answer.map(Some),
        }
    }
}

#[derive(Deserialize)]
struct Data<V> {
    data: Option<BTreeMap<String, V>>,
}

impl<V> Data<V> {
    fn entries(self, bytes: fn(V) -> Vec<u8>) -> Entries {
        self.data.into_iter().flatten().map(|(name, value)| (name, bytes(value))).collect()
    }
}
