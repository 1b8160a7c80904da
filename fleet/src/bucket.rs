//! Reads and writes the objects below the fleet's prefix.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::path::Path;
use object_store::{
    BackoffConfig, ClientOptions, Error, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, RetryConfig,
};
use tokio::time::timeout;

use crate::encryption::Encryption;
use crate::protocol::{BucketSettings, Object, Request, Response};

/// An object that may be large, and a listing, get this much more time.
const TRANSFER_TIME: Duration = Duration::from_secs(120);

pub struct Bucket {
    store: Arc<dyn ObjectStore>,
    prefix: String,
    encryption: Encryption,
    /// How long one operation may take, with its retries.
    patience: Duration,
    /// What messages call it.
    pub name: String,
}

impl Bucket {
    /// Connects to nothing yet.
    pub fn new(settings: &BucketSettings, patience: Duration) -> Result<Self> {
        let backoff = BackoffConfig { max_backoff: Duration::from_secs(2), ..BackoffConfig::default() };
        let is_plain = settings.endpoint.as_ref().is_some_and(|endpoint| endpoint.starts_with("http:"));
        let mut builder = AmazonS3Builder::from_env()
            .with_bucket_name(&settings.name)
            .with_client_options(ClientOptions::new().with_timeout_disabled().with_allow_http(is_plain))
            .with_retry(RetryConfig { backoff, max_retries: usize::MAX, retry_timeout: patience / 2 });
        type Setter = fn(AmazonS3Builder, String) -> AmazonS3Builder;
        let given: [(&Option<String>, Setter); 4] = [
            (&settings.endpoint, AmazonS3Builder::with_endpoint),
            (&settings.region, AmazonS3Builder::with_region),
            (&settings.access_key_id, AmazonS3Builder::with_access_key_id),
            (&settings.secret_access_key, AmazonS3Builder::with_secret_access_key),
        ];
        for (value, set) in given {
            builder = value.iter().cloned().fold(builder, set);
        }
        let store = builder.build().context("the settings in \"fleet.s3\" cannot be used")?;
        Self::over(Arc::new(store), settings, patience)
    }

    pub fn over(store: Arc<dyn ObjectStore>, settings: &BucketSettings, patience: Duration) -> Result<Self> {
        Ok(Self {
            store,
            prefix: settings.prefix.clone(),
            encryption: Encryption::new(settings.encryption_key.as_deref())?,
            patience,
            name: format!("s3://{}/{}", settings.name, settings.prefix).trim_end_matches('/').to_owned(),
        })
    }

    /// Answers a request about objects.
    pub async fn answer(&self, request: Request, bytes: Vec<u8>) -> Result<(Response, Vec<u8>)> {
        let response = match request {
            Request::Get { key } => {
                return Ok(self
                    .get(&key)
                    .await?
                    .map_or((Response::Missing, Vec::new()), |bytes| (Response::Done, bytes)));
            }
            Request::Put { key } => self.put(&key, bytes).await.map(|()| Response::Done)?,
            Request::Create { key } => match self.create(&key, bytes).await? {
                true => Response::Done,
                false => Response::Exists,
            },
            Request::Delete { key } => self.delete(&key).await.map(|()| Response::Done)?,
            Request::List { folder, after } => {
                let describe = |object: ObjectMeta| Object {
                    name: name_of(&object).to_owned(),
                    modified: object.last_modified.timestamp_millis(),
                };
                Response::Objects(
                    self.list(&folder, after.as_deref()).await?.into_iter().map(describe).collect(),
                )
            }
            request => bail!("{request:?} cannot be asked here"),
        };
        Ok((response, Vec::new()))
    }

    pub async fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        let path = self.path(key)?;
        let get = async {
            match self.store.get(&path).await {
                Err(Error::NotFound { source, .. }) if !source.to_string().contains("NoSuchBucket") => {
                    Ok(None)
                }
                found => found?.bytes().await.map(Some),
            }
        };
        self.in_time(is_large(key), get).await?.map(|bytes| self.encryption.open(key, &bytes)).transpose()
    }

    pub async fn put(&self, key: &str, bytes: Vec<u8>) -> Result<()> {
        self.write(key, bytes, PutMode::Overwrite).await.map(drop)
    }

    /// Writes an object unless its key is taken, and returns whether it did.
    pub async fn create(&self, key: &str, bytes: Vec<u8>) -> Result<bool> {
        self.write(key, bytes, PutMode::Create).await
    }

    pub async fn delete(&self, key: &str) -> Result<()> {
        self.in_time(false, self.store.delete(&self.path(key)?)).await
    }

    /// Returns the objects in a folder, in the order of their names.
    pub async fn list(&self, folder: &str, after: Option<&str>) -> Result<Vec<ObjectMeta>> {
        let path = self.path(folder)?;
        let listing = match after {
            Some(name) => self.store.list_with_offset(Some(&path), &self.path(&format!("{folder}/{name}"))?),
            None => self.store.list(Some(&path)),
        };
        let mut objects: Vec<ObjectMeta> = self.in_time(!folder.contains('/'), listing.try_collect()).await?;
        objects.sort_by(|first, second| first.location.cmp(&second.location));
        Ok(objects)
    }

    /// Fails if the bucket lets a second writer take a key. Two workers could then own one session.
    pub async fn require_conditional_writes(&self) -> Result<()> {
        let key = format!("checks/{}", crate::random_text::<8>()?);
        self.create(&key, Vec::new()).await?;
        let is_overwritten = self.create(&key, Vec::new()).await?;
        self.delete(&key).await?;
        ensure!(
            !is_overwritten,
            "the bucket {} ignores If-None-Match, so two workers could run one session; use one with conditional writes",
            self.name
        );
        Ok(())
    }

    async fn write(&self, key: &str, bytes: Vec<u8>, mode: PutMode) -> Result<bool> {
        let path = self.path(key)?;
        let is_large = is_large(key) || bytes.len() > 1 << 20;
        let payload = self.encryption.seal(key, bytes)?.into();
        let write = async {
            match self.store.put_opts(&path, payload, mode.into()).await {
                Err(Error::AlreadyExists { .. }) => Ok(false),
                written => written.map(|_| true),
            }
        };
        self.in_time(is_large, write).await
    }

    async fn in_time<T>(
        &self,
        is_large: bool,
        operation: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T> {
        let limit = if is_large { self.patience + TRANSFER_TIME } else { self.patience };
        let name = &self.name;
        match timeout(limit, operation).await {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(error @ (Error::PermissionDenied { .. } | Error::Unauthenticated { .. }))) => {
                Err(anyhow!(
                    "the bucket {name} refuses the credentials in \"fleet.s3\" or AWS's variables: {}",
                    root_cause(error)
                ))
            }
            Ok(Err(error)) => Err(anyhow!(
                "the bucket {name} cannot be used ({}); check \"fleet.store\" and \"fleet.s3\", and that it is up",
                root_cause(error)
            )),
            Err(_) => Err(anyhow!("the bucket {name} has not answered within {} s", limit.as_secs())),
        }
    }

    fn path(&self, key: &str) -> Result<Path> {
        Ok(Path::parse(format!("{}/{key}", self.prefix))?)
    }
}

pub fn name_of(object: &ObjectMeta) -> &str {
    object.location.filename().unwrap_or_default()
}

fn is_large(key: &str) -> bool {
    key.contains("/packs/") || key.contains("/checkpoints/")
}

fn root_cause(error: Error) -> String {
    let text = anyhow::Error::from(error).root_cause().to_string();
    Vec::from_iter(text.split_whitespace()).join(" ").chars().take(300).collect()
}
