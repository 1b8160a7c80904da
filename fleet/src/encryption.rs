//! Encrypts and authenticates objects, so that access to the bucket alone can neither read nor forge one.
//!
//! An encrypted object is [`MARK`], a random nonce, and the output of ChaCha20-Poly1305. The object's key is
//! authenticated with it, so no object can be passed off as another. This is a stored format.

use anyhow::{Context, Result, anyhow, bail};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::digest::{SHA256, digest};
use ring::rand::{SecureRandom, SystemRandom};

const MARK: &[u8] = b"hakase-encrypted-1\n";

/// With no key, objects are stored as they are.
pub struct Encryption(Option<LessSafeKey>);

impl Encryption {
    pub fn new(secret: Option<&str>) -> Result<Self> {
        let key = secret
            .map(|secret| UnboundKey::new(&CHACHA20_POLY1305, digest(&SHA256, secret.as_bytes()).as_ref()));
        Ok(Self(
            key.transpose().map_err(|_| anyhow!("the encryption key cannot be used"))?.map(LessSafeKey::new),
        ))
    }

    pub fn seal(&self, name: &str, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        let Some(key) = &self.0 else { return Ok(bytes) };
        let nonce = random::<NONCE_LEN>()?;
        let sealed =
            key.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(name), &mut bytes);
        sealed.map_err(|_| anyhow!("{name} cannot be encrypted"))?;
        Ok([MARK, &nonce, &bytes].concat())
    }

    pub fn open(&self, name: &str, bytes: &[u8]) -> Result<Vec<u8>> {
        let (key, sealed) = match (&self.0, bytes.strip_prefix(MARK)) {
            (None, None) => return Ok(bytes.to_vec()),
            (Some(key), Some(sealed)) => (key, sealed),
            (None, Some(_)) => {
                bail!("{name} is encrypted; give this machine the fleet's \"fleet.encryption_key\"")
            }
            (Some(_), None) => bail!(
                "{name} is not encrypted; all machines of a fleet need the same \"fleet.encryption_key\""
            ),
        };
        let problem = || format!("{name} is damaged, or was written with another \"fleet.encryption_key\"");
        let (nonce, sealed) = sealed.split_first_chunk().with_context(problem)?;
        let mut bytes = sealed.to_vec();
        let opened = key.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(name), &mut bytes);
        let length = opened.ok().with_context(problem)?.len();
        bytes.truncate(length);
        Ok(bytes)
    }
}

pub fn random<const BYTES: usize>() -> Result<[u8; BYTES]> {
    let mut bytes = [0; BYTES];
    SystemRandom::new().fill(&mut bytes).map_err(|_| anyhow!("the system gives no random numbers"))?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_opens_only_unchanged_under_its_own_name_and_key() {
        let [own, other, none] =
            [Some("one"), Some("two"), None].map(|secret| Encryption::new(secret).unwrap());
        let sealed = own.seal("a", b"the text".to_vec()).unwrap();
        assert_eq!(own.open("a", &sealed).unwrap(), b"the text");
        assert!(!sealed.windows(8).any(|part| part == b"the text"));
        assert!(
            own.open("b", &sealed).is_err()
                && other.open("a", &sealed).is_err()
                && none.open("a", &sealed).is_err()
        );
        assert!(own.open("a", b"the text").is_err());
        for place in 0..sealed.len() {
            let mut changed = sealed.clone();
            changed[place] ^= 1;
            assert!(own.open("a", &changed).is_err() && own.open("a", &sealed[..place]).is_err());
        }
    }
}
