//! Makes small BTF for tests, from the paths of members.

use super::{ARRAY, ENUM, INT, POINTER, STRUCT};

const DECLARATION: u32 = 7;

/// Members lie in the order in which they are listed, with no padding.
#[derive(Default)]
pub struct Sketch {
    /// Each path with its length in 64-bit words. `a.b->c` makes `b` a pointer to a `struct b`.
    pub members: Vec<(&'static str, u32)>,
    /// The enum, the name and the value.
    pub constants: Vec<(&'static str, &'static str, u32)>,
}

impl Sketch {
    pub fn btf(&self) -> Vec<u8> {
        let mut out = Writer { words: Vec::new(), names: vec![0], types: 0 };
        out.add("long", INT, 0, 8, &[64]);
        for (name, members) in by_first_name(&self.members) {
            out.add_struct(name, &members);
        }
        for (name, member, value) in &self.constants {
            let member = [out.name(member), *value];
            out.add(name, ENUM, 1, 4, &member);
        }
        let (types, names) = (4 * out.words.len() as u32, out.names.len() as u32);
        let magic_and_version = [&0xeb9f_u16.to_ne_bytes()[..], &[1, 0]].concat();
        let words = [24, 0, types, types, names].into_iter().chain(out.words);
        magic_and_version
            .into_iter()
            .chain(words.flat_map(u32::to_ne_bytes))
            .chain(out.names)
            .collect()
    }
}

type Members<'a> = Vec<(&'a str, u32)>;

/// Groups paths by their first name. That of a pointer keeps the `-` of its arrow.
fn by_first_name<'a>(members: &[(&'a str, u32)]) -> Vec<(&'a str, Members<'a>)> {
    let mut groups: Vec<(&str, Members)> = Vec::new();
    for &(path, words) in members {
        let (name, rest) = path.split_once(['.', '>']).unwrap_or((path, ""));
        match groups.iter_mut().find(|(known, _)| *known == name) {
            Some((_, group)) => group.push((rest, words)),
            None => groups.push((name, vec![(rest, words)])),
        }
    }
    groups
}

struct Writer {
    words: Vec<u32>,
    names: Vec<u8>,
    types: u32,
}

impl Writer {
    /// Returns its id and size.
    fn add_struct(&mut self, name: &str, members: &[(&str, u32)]) -> (u32, u32) {
        let (mut rows, mut size) = (Vec::new(), 0);
        for (name, mut inner) in by_first_name(members) {
            let words = inner[0].1;
            inner.retain(|(rest, _)| !rest.is_empty());
            let (id, bytes) = if let Some(target) = name.strip_suffix('-') {
                self.add_struct(target, &inner);
                let declaration = self.add(target, DECLARATION, 0, 0, &[]);
                (self.add("", POINTER, 0, declaration, &[]), 8)
            } else if inner.is_empty() {
                (self.add("", ARRAY, 0, 0, &[1, 1, words]), 8 * words)
            } else {
                self.add_struct("", &inner)
            };
            rows.extend([self.name(name.trim_end_matches('-')), id, 8 * size]);
            size += bytes;
        }
        (self.add(name, STRUCT, rows.len() as u32 / 3, size, &rows), size)
    }

    fn add(&mut self, name: &str, kind: u32, count: u32, size: u32, more: &[u32]) -> u32 {
        let name = self.name(name);
        self.words.extend([name, kind << 24 | count, size].iter().chain(more));
        self.types += 1;
        self.types
    }

    fn name(&mut self, name: &str) -> u32 {
        let offset = self.names.len() as u32;
        self.names.extend(name.bytes().chain([0]));
        offset
    }
}
