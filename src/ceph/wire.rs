//! Ceph's wire encoding, as far as our requests to the OSD's object classes need it.

use super::ffi::{Errno, Result};

const MALFORMED: Errno = Errno(libc::EBADMSG);

/// A structure: its version, the oldest version that can read it, and its fields.
pub fn structure(fields: &[&[u8]]) -> Vec<u8> {
    [&[1, 1][..], &sized(fields.concat())].concat()
}

pub fn sized(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&number(bytes.as_ref().len() as u64), bytes.as_ref()].concat()
}

pub fn number(value: u64) -> [u8; 4] {
    u32::try_from(value).unwrap_or(u32::MAX).to_le_bytes()
}

/// The unread part of a reply. Reading past its end is EBADMSG.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    fn take<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(MALFORMED)?;
        self.0 = rest;
        Ok(*bytes)
    }

    pub fn u8(&mut self) -> Result<u8> {
        self.take().map(u8::from_le_bytes)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.take().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Result<u64> {
        self.take().map(u64::from_le_bytes)
    }

    pub fn sized(&mut self) -> Result<&'a [u8]> {
        let length = usize::try_from(self.u32()?).map_err(|_| MALFORMED)?;
        self.0.split_off(..length).ok_or(MALFORMED)
    }

    pub fn text(&mut self) -> Result<String> {
        Ok(String::from_utf8_lossy(self.sized()?).into_owned())
    }

    /// The fields of a structure. Later versions add theirs at the end, where they can be left unread.
    pub fn structure(&mut self) -> Result<Self> {
        let _versions = self.take::<2>()?;
        self.sized().map(Self)
    }

    /// A list or a map: a count, and then the items.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.u32()?).map(|_| item(self)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_encoded_reads_back_and_anything_shorter_is_an_error() {
        let encoded = [&number(1)[..], &structure(&[&sized("name"), &[7], b"a later field"])].concat();
        let read = |bytes| {
            Reader(bytes).list(|reader| {
                let mut fields = reader.structure()?;
                Ok((fields.text()?, fields.u8()?))
            })
        };
        assert_eq!(read(&encoded), Ok(vec![("name".into(), 7)]));
        for length in 0..encoded.len() {
            assert_eq!(read(&encoded[..length]), Err(MALFORMED));
        }
    }
}
