//! Which of an image's objects a listing of its pool has shown. No I/O.

use std::ops::Range;

/// How an image spreads its bytes. A *set* is the objects over which one stretch of it is striped, usually just one.
#[derive(Debug, Clone, Copy)]
pub struct Striping {
    pub object_size: u64,
    pub objects_per_set: u64,
}

impl Striping {
    pub fn set_size(self) -> u64 {
        self.object_size.saturating_mul(self.objects_per_set).max(1)
    }
}

/// One bit for each set of objects.
pub struct ListedObjects {
    striping: Striping,
    sets: u64,
    bits: Vec<u64>,
}

impl ListedObjects {
    /// None yet, of an image that has never been larger than `size`.
    pub fn new(striping: Striping, size: u64) -> Self {
        let sets = size.div_ceil(striping.set_size());
        Self { striping, sets, bits: (0..sets.div_ceil(64)).map(|_| 0).collect() }
    }

    /// An object past the end is of a growth that came after we looked at the image.
    pub fn insert(&mut self, object_number: u64) {
        let set = object_number / self.striping.objects_per_set.max(1);
        if let Some(word) = usize::try_from(set / 64).ok().and_then(|index| self.bits.get_mut(index)) {
            *word |= 1 << (set % 64);
        }
    }

    /// The stretches of the first `size` bytes that have objects, in order and of at most `longest` sets each.
    pub fn ranges(&self, size: u64, longest: u64) -> impl Iterator<Item = Range<u64>> {
        let set_size = self.striping.set_size();
        let end = self.sets.min(size.div_ceil(set_size));
        let words = self.bits.iter().zip(0_u64..).filter(|(word, _)| **word != 0);
        let sets = words.flat_map(|(word, index)| {
            (0..64).filter(move |bit| word >> bit & 1 == 1).map(move |bit| index * 64 + bit)
        });
        let mut sets = sets.take_while(move |set| *set < end).peekable();
        std::iter::from_fn(move || {
            let first = sets.next()?;
            let mut after = first + 1;
            while after - first < longest && sets.next_if_eq(&after).is_some() {
                after += 1;
            }
            Some(first * set_size..after.saturating_mul(set_size).min(size))
        })
    }
}

/// The prefix and the number in the name of an object that holds an image's data.
pub fn split_object_name(name: &str) -> Option<(&str, u64)> {
    let (prefix, number) = name.rsplit_once('.')?;
    Some((prefix, u64::from_str_radix(number, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_ranges_hold_exactly_the_bytes_of_the_listed_sets() {
        let mut rng = fastrand::Rng::with_seed(24);
        for _ in 0..2000 {
            let striping = Striping { object_size: rng.u64(1..4), objects_per_set: rng.u64(1..4) };
            let largest = rng.u64(..500);
            let size = rng.u64(..=largest);
            let longest = rng.u64(1..6);
            let objects = Vec::from_iter((0..rng.usize(..200)).map(|_| rng.u64(..600)));
            let mut listed = ListedObjects::new(striping, largest);
            objects.iter().for_each(|&object| listed.insert(object));

            let sets = BTreeSet::from_iter(objects.iter().map(|object| object / striping.objects_per_set));
            let expected =
                Vec::from_iter((0..size).filter(|byte| sets.contains(&(byte / striping.set_size()))));
            assert_eq!(Vec::from_iter(listed.ranges(size, longest).flatten()), expected);
            assert!(
                listed
                    .ranges(size, longest)
                    .all(|range| range.end - range.start <= longest * striping.set_size())
            );
        }
    }

    #[test]
    fn only_a_name_that_ends_in_a_number_is_split() {
        for (name, expected) in [
            ("rbd_data.10a1.00000000000000ff", Some(("rbd_data.10a1", 255))),
            ("rbd_data.2.10a1.0000000000000000", Some(("rbd_data.2.10a1", 0))),
            ("rbd_directory", None),
            ("rbd_id.name", None),
        ] {
            assert_eq!(split_object_name(name), expected);
        }
    }
}
