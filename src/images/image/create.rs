use super::defaults::{API_DEFAULTS, data_pool_of, fill_gaps};
use crate::ceph::{Errno, Image};
use crate::images::checks::unfinished::{self, Found, Unfinished};
use crate::images::context::JobContext;
use crate::images::errors::{JobError, JobResult, check_pool_exists, open_pool, refuse};
use crate::images::job::{Job, JobKind, Operation, Summary};
use crate::images::policy::Policy;
use crate::images::scheduling::{IfPoolIsFull, Lease, with_lease};
use crate::model::{
    Details, Error, Features, ImageDefaults, ImageInfo, ImageRef, Layout, ObjectSize, Pool, PoolName, Reason,
    Result, Size,
};

pub struct Create {
    pub image: ImageRef,
    pub size: Size,
    pub features: Option<Features>,
    pub object_size: Option<ObjectSize>,
    pub data_pool: Option<PoolName>,
    /// The caller's own, if it wants the gaps filled as `rbd` fills them. Otherwise only the data pool is.
    pub defaults: Option<ImageDefaults>,
    /// Clears what an interrupted create left under this name, instead of reporting it.
    pub replace_incomplete: bool,
    /// The id of a new image takes one more request.
    pub return_id: bool,
}

pub struct Created {
    pub info: ImageInfo,
    pub is_new: bool,
}

impl Job for Create {
    type Output = Created;
    const OPERATION: Operation = Operation::Create;
    const KIND: JobKind = JobKind::Change;
    const MAY_RETRY: bool = true;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.image.pool, Some(self.image.name.as_str()))
    }

    fn check(&self, policy: &Policy) -> Result<()> {
        policy.check_size(self.size)?;
        self.data_pool.iter().try_for_each(|pool| policy.check_pool(pool.as_str()))
    }

    /// The lease keeps a delete from taking the image for an interrupted one while we create it. On a full
    /// pool, going ahead lets a repeated call find its image.
    fn run(&self, context: &JobContext) -> JobResult<Created> {
        with_lease(context, self.image.name.as_str(), IfPoolIsFull::GoAhead, |lease| {
            let layout = self.layout(context)?;
            match self.create(context, &layout) {
                Err(JobError::Ceph(Errno::EXISTS)) => self.deal_with_taken_name(context, lease, &layout),
                created => created,
            }
        })
    }

    fn requested_size(&self) -> Option<u64> {
        Some(self.size.bytes())
    }

    fn summary(created: &Created) -> Summary {
        let outcome = if created.is_new { "created" } else { "already_there" };
        Summary { outcome, size_before: None, size_after: Some(created.info.layout.size), claim: None }
    }
}

impl Create {
    /// The image that librbd will make of this request.
    fn layout(&self, context: &JobContext) -> JobResult<Layout> {
        let Self { features, object_size, data_pool, defaults, .. } = self;
        let asked = ImageDefaults {
            features: *features,
            object_size: *object_size,
            data_pool: data_pool.clone().map(Some),
        };
        let chosen = match defaults {
            Some(own) => fill_gaps(context, asked, own.clone())?,
            None => fill_gaps(context, asked.or(API_DEFAULTS), ImageDefaults::default())?,
        };
        let features = chosen.features.unwrap_or(Features::LAYERING);
        let data_pool = data_pool_of(context, &chosen)?;
        Ok(Layout {
            size: self.size.bytes(),
            format: 2,
            features: if data_pool.is_some() { features.union(Features::DATA_POOL) } else { features },
            object_size: chosen.object_size.unwrap_or(ObjectSize::DEFAULT).bytes(),
            data_pool,
        })
    }

    /// Needs no confirmed lease, since librbd reserves the name atomically. EEXIST: it is taken.
    fn create(&self, context: &JobContext, layout: &Layout) -> JobResult<Created> {
        context.check_pool_name()?;
        crate::fault::hold_at("creating");
        match context.io.create_image(self.image.name.as_str(), layout) {
            Ok(()) => {
                let id =
                    self.return_id.then(|| context.io.id_behind(self.image.name.as_str())).transpose()?;
                let id = id.map(|id| id.ok_or(Errno::NOT_FOUND)).transpose()?.unwrap_or_default();
                let info = ImageInfo { id, layout: layout.clone(), details: Details::default() };
                Ok(Created { info, is_new: true })
            }
            Err(errno @ (Errno::NOT_FOUND | Errno::INVALID)) => {
                check_pool_exists(context.rados, context.io, &self.image.pool)?;
                if let Some(name) = &layout.data_pool {
                    open_pool(context.rados, &Pool { name: name.parse()?, namespace: None })?;
                }
                let message = format!(
                    "librbd cannot create {layout} ({errno}); an erasure-coded data pool needs \
                     allow_ec_overwrites, and an object map holds at most 256 million objects"
                );
                refuse(Reason::Unsupported, message)
            }
            Err(errno) => Err(errno.into()),
        }
    }

    fn deal_with_taken_name(
        &self,
        context: &JobContext,
        lease: &Lease,
        layout: &Layout,
    ) -> JobResult<Created> {
        let name = self.image.name.as_str();
        match unfinished::find(context, name)? {
            Found::Image(image) => return accept_if_same(&image, layout),
            Found::Unfinished { id, state: Unfinished::HalfCreated } if self.replace_incomplete => {
                context.check_pool_names_with_monitor()?;
                lease.confirm()?;
                unfinished::clear_half_created(context, name, &id)?;
            }
            Found::Unfinished { state, .. } => return refuse(Reason::ImageIncomplete, advice(&state)),
            Found::Nothing => {}
        }
        match self.create(context, layout) {
            Err(JobError::Ceph(Errno::EXISTS)) => {
                refuse(Reason::ImageLocked, "another client is creating or deleting the image; try again")
            }
            created => created,
        }
    }
}

fn accept_if_same(image: &Image, wanted: &Layout) -> JobResult<Created> {
    let layout = image.layout()?;
    let comparable = |layout: &Layout| Layout { features: layout.features.chosen(), ..layout.clone() };
    if comparable(&layout) != comparable(wanted) {
        let message =
            format!("a different image has this name ({layout}); choose another name, or resize that one");
        return Err(Error::new(Reason::ImageExists, message).with("size_bytes", layout.size).into());
    }
    Ok(Created { info: ImageInfo { id: image.id()?, layout, details: Details::default() }, is_new: false })
}

pub fn advice(state: &Unfinished) -> &'static str {
    match state {
        Unfinished::HalfCreated => {
            "the name is taken by an image whose creation was interrupted; delete it, then create it again"
        }
        Unfinished::HalfMoved(_) => {
            "the name is taken by an image whose delete or restore was interrupted; restore or delete it"
        }
        Unfinished::HalfRemoved(_) => {
            "the name is taken by an image whose removal was interrupted; delete it again"
        }
        Unfinished::Damaged => {
            "the name is taken by an image that does not open but may hold data; see `rbd info`"
        }
    }
}
