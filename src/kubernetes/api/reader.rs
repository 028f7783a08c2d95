use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{Stream, StreamExt};
use http_body_util::LengthLimitError;
use jiff::fmt::rfc2822::DateTimeParser;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{GetParams, ListParams, WatchEvent, WatchParams};
use kube::core::{ObjectList, Request};
use kube::{Client, Resource};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::error::{ApiError, ApiErrorKind};
use super::name::NamespacedName;
use super::object::{Object, Record, Stored, Update, requests_for};
use super::transport::{MAX_PAGE_BYTES, WATCH_TIME};

/// One page of whole objects is in memory at a time.
const PAGE_SIZE: u32 = 250;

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

    /// The pages are of one moment, whose resourceVersion is returned. They shrink while the objects are large.
    pub async fn list<T: Record>(
        &self,
        selection: &Selection,
        mut receive: impl FnMut(Update<T>),
    ) -> Result<u64, ApiError> {
        let mut params = ListParams {
            label_selector: selection.labels.clone(),
            field_selector: selection.fields.clone(),
            ..Default::default()
        };
        let mut size = PAGE_SIZE;
        receive(Update::ListStarted);
        loop {
            params.limit = Some(size);
            let (page, bytes) = match self.page(selection.namespace.as_deref(), &params).await {
                Err(kube::Error::Service(error)) if error.is::<LengthLimitError>() && size > 1 => {
                    size = size.div_ceil(4);
                    continue;
                }
                page => page.map_err(failed_to::<T>("list"))?,
            };
            if bytes < MAX_PAGE_BYTES / 2 {
                size = PAGE_SIZE.min(size * 2);
            }
            let version = version_of(&page);
            page.items.into_iter().map(Update::Listed).for_each(&mut receive);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                receive(Update::ListEnded);
                return version;
            }
        }
    }

    /// The changes since a resourceVersion, each with its own, until the API server ends the watch. A version may
    /// also come alone.
    pub async fn watch<T: Record>(
        &self,
        since: u64,
    ) -> Result<impl Stream<Item = Result<(u64, Option<Update<T>>), ApiError>>, ApiError> {
        let params = WatchParams::default().timeout(WATCH_TIME.as_secs().try_into().unwrap_or(u32::MAX));
        let request = Request::new(T::Kind::url_path(&(), None)).watch(&params, &since.to_string());
        let events =
            async { self.0.request_events::<Object<T>>(request.map_err(kube::Error::BuildRequest)?).await };
        let events = events.await.map_err(failed_to::<T>("watch"))?;
        Ok(events.map(move |event| match event.map_err(failed_to::<T>("watch"))? {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                Ok((object.version, Some(Update::Changed(object))))
            }
            WatchEvent::Deleted(object) => Ok((object.version, Some(Update::Deleted(object.key)))),
            WatchEvent::Bookmark(mark) => Ok((mark.metadata.resource_version.parse().unwrap_or(since), None)),
            WatchEvent::Error(status) => Err(failed_to::<T>("watch")(kube::Error::Api(status))),
        }))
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
    pub async fn latest_version<T: Record>(&self) -> Result<u64, ApiError> {
        let (page, _) =
            self.page::<T>(None, &ListParams::default().limit(1)).await.map_err(failed_to::<T>("list"))?;
        version_of(&page)
    }

    /// Also returns its length in bytes.
    async fn page<T: Record>(
        &self,
        namespace: Option<&str>,
        params: &ListParams,
    ) -> kube::Result<(ObjectList<Object<T>>, usize)> {
        let request = Request::new(T::Kind::url_path(&(), namespace))
            .list(params)
            .map_err(kube::Error::BuildRequest)?;
        let json = self.0.request_text(request).await?;
        Ok((serde_json::from_str(&json).map_err(kube::Error::SerdeError)?, json.len()))
    }

    pub async fn secret(&self, name: &NamespacedName) -> Result<Option<Entries>, ApiError> {
        let secret: Option<Data<ByteString>> = self.fetch::<Secret, _>(&name.0).await?;
        Ok(secret.map(|secret| secret.entries(|value| value.0)))
    }

    pub async fn config_map(&self, name: &NamespacedName) -> Result<Option<Entries>, ApiError> {
        let config_map: Option<Data<String>> = self.fetch::<ConfigMap, _>(&name.0).await?;
        Ok(config_map.map(|config_map| config_map.entries(String::into_bytes)))
    }

    /// Whether the group of this kind is installed, in any version. Every user may ask that.
    pub async fn has_group_of<T: Record>(&self) -> Result<bool, ApiError> {
        let list =
            self.0.list_api_groups().await.map_err(|error| ApiError::new("list API groups", &error))?;
        Ok(list.groups.iter().any(|group| group.name == T::Kind::group(&())))
    }

    /// The 30 of 1.30.
    pub async fn minor_version(&self) -> Result<u32, ApiError> {
        const ACTION: &str = "read the Kubernetes version";
        let version = self.0.apiserver_version().await.map_err(|error| ApiError::new(ACTION, &error))?;
        // `minor` may be empty or "30+", but `git_version` is always like v1.30.3.
        let minor = version.git_version.split('.').nth(1).and_then(|minor| minor.parse().ok());
        minor.ok_or_else(|| ApiError::unreadable(ACTION, format!("it is {:?}", version.git_version)))
    }

    /// By the API server's clock, which counts whole seconds. It is at most a second before the real time.
    pub async fn server_time(&self) -> Result<jiff::Timestamp, ApiError> {
        const ACTION: &str = "read the API server's time";
        let answer = async { self.0.send(plain_get("/version")?.map(Into::into)).await };
        let answer = answer.await.map_err(|error| ApiError::new(ACTION, &error))?;
        let date = answer.headers().get(http::header::DATE).map_or(&[][..], http::HeaderValue::as_bytes);
        DateTimeParser::new().parse_timestamp(date).map_err(|error| ApiError::unreadable(ACTION, error))
    }

    /// What the node's kubelet says of its pods and their volumes. It takes the right `nodes/proxy`.
    pub async fn node_summary<T: DeserializeOwned>(&self, node: &str) -> Result<T, ApiError> {
        let answer =
            async { self.0.request(plain_get(&format!("/api/v1/nodes/{node}/proxy/stats/summary"))?).await };
        answer.await.map_err(|error| ApiError::new(format!("ask the kubelet of node {node}"), &error))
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

fn plain_get(path: &str) -> kube::Result<http::Request<Vec<u8>>> {
    http::Request::get(path).body(Vec::new()).map_err(kube::Error::HttpError)
}

fn failed_to<T: Record>(verb: &str) -> impl Fn(kube::Error) -> ApiError {
    move |error| ApiError::new(format!("{verb} {}", T::Kind::plural(&())), &error)
}

fn version_of<T: Record>(page: &ObjectList<Object<T>>) -> Result<u64, ApiError> {
    let version = page.metadata.resource_version.as_ref().and_then(|version| version.parse().ok());
    version.ok_or_else(|| {
        ApiError::unreadable(format!("list {}", T::Kind::plural(&())), "the answer has no resourceVersion")
    })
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
