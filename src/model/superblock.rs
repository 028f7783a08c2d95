//! Which file system an image holds. A node formats a volume on which it finds none, so doubt counts as none.

/// Far enough to hold the superblock of btrfs.
pub const SUPERBLOCKS_END: usize = 0x11000;

/// The `fsType` of the one file system that fits in `image_size`, from an image's first bytes.
pub fn file_system(start: &[u8], image_size: u64) -> Option<&'static str> {
    let mut found = [ext(start), xfs(start), btrfs(start)].into_iter().flatten();
    let (name, size) = found.next()?;
    (found.next().is_none() && (1..=image_size).contains(&size)).then_some(name)
}

fn field<const N: usize>(block: &[u8], offset: usize) -> Option<[u8; N]> {
    block.get(offset..)?.first_chunk().copied()
}

/// Its magic number has only two bytes, which one block volume in 65,536 has by chance.
fn ext(start: &[u8]) -> Option<(&'static str, u64)> {
    const HAS_JOURNAL: u32 = 0x4;
    const EXTERNAL_JOURNAL: u32 = 0x8;
    /// Any other incompatible feature came with ext4.
    const OF_EXT3: u32 = 0x2 | 0x4 | 0x10;
    let block = start.get(1024..)?;
    let number = |offset| field(block, offset).map(u32::from_le_bytes);
    let block_shift = number(0x18)?;
    let incompatible = number(0x60)?;
    let is_sound = field(block, 0x38)? == [0x53, 0xef]
        && number(0)? > 0
        && block_shift <= 6
        && number(0x4c)? <= 1
        && incompatible & EXTERNAL_JOURNAL == 0;
    let name = if incompatible & !OF_EXT3 == 0 && number(0x5c)? & HAS_JOURNAL != 0 { "ext3" } else { "ext4" };
    let blocks = u64::from(number(0x150)?) << 32 | u64::from(number(0x4)?);
    is_sound.then(|| (name, blocks.saturating_mul(1024 << block_shift)))
}

fn xfs(start: &[u8]) -> Option<(&'static str, u64)> {
    let block_size = u32::from_be_bytes(field(start, 4)?);
    let blocks = u64::from_be_bytes(field(start, 8)?);
    let is_being_made = field(start, 126)? != [0];
    let is_sound = start.starts_with(b"XFSB") && block_size.is_power_of_two() && block_size >= 512;
    (is_sound && !is_being_made).then(|| ("xfs", blocks.saturating_mul(block_size.into())))
}

fn btrfs(start: &[u8]) -> Option<(&'static str, u64)> {
    let block = start.get(0x10000..)?;
    (field(block, 0x40)? == *b"_BHRfS_M").then_some(("btrfs", u64::from_le_bytes(field(block, 0x70)?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;

    fn with(fields: &[(usize, &[u8])]) -> Vec<u8> {
        let mut start = vec![0; SUPERBLOCKS_END];
        for (offset, bytes) in fields {
            start[*offset..][..bytes.len()].copy_from_slice(bytes);
        }
        start
    }

    #[test]
    fn only_one_sound_superblock_that_fits_makes_a_file_system() {
        let ext: [(usize, &[u8]); 4] =
            [(1080, &[0x53, 0xef]), (1024, &[1]), (1028, &[0, 0, 4]), (1048, &[2])];
        let xfs: [(usize, &[u8]); 3] = [(0, b"XFSB"), (6, &[0x10]), (13, &[4])];
        let btrfs: [(usize, &[u8]); 2] = [(0x10040, b"_BHRfS_M"), (0x10073, &[0x40])];
        for (start, size, expected) in [
            (with(&ext), GIB, Some("ext4")),
            (with(&[&ext[..], &[(1116, &[4])]].concat()), GIB, Some("ext3")),
            (with(&xfs), GIB, Some("xfs")),
            (with(&btrfs), GIB, Some("btrfs")),
            (with(&ext), GIB - 1, None),
            (with(&ext[..1]), GIB, None),
            (with(&[&ext[..], &xfs].concat()), GIB, None),
            (with(&[&xfs[..], &[(126, &[1])]].concat()), GIB, None),
            (with(&[]), GIB, None),
            (b"XFSB".to_vec(), GIB, None),
        ] {
            assert_eq!(file_system(&start, size), expected);
        }
    }

    #[test]
    fn raw_data_with_the_magic_number_of_ext_is_no_file_system() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut start = vec![0; 2048];
            random.fill(&mut start);
            start[1080..1082].copy_from_slice(&[0x53, 0xef]);
            assert_eq!(file_system(&start, u64::MAX), None);
        }
    }
}
