//! Members and constants from the kernel's BTF. aya hides members, and a parser that builds every
//! type takes longer than all the rest of the start. This one only notes where each type is.
//!
//! The format is in the kernel's `Documentation/bpf/btf.rst`.

#[cfg(test)]
pub mod sketch;

use std::collections::HashMap;

use tracer_common::layout::Route;

const INT: u32 = 1;
const POINTER: u32 = 2;
const ARRAY: u32 = 3;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const TYPEDEF: u32 = 8;
/// With qualifiers and tags.
const ALIASES: [u32; 5] = [TYPEDEF, 9, 10, 11, 18];

pub struct Btf<'a> {
    /// By id, which begins at 1.
    types: Vec<Type<'a>>,
    names: &'a [u8],
    /// Structs, enums and typedefs by name. One name can belong to several.
    named: HashMap<&'a [u8], Vec<Type<'a>>>,
}

/// The 32-bit words of a type: its name, kind and size, and then what its kind adds.
#[derive(Clone, Copy)]
pub struct Type<'a>(&'a [[u8; 4]]);

impl Type<'_> {
    fn word(self, index: usize) -> u32 {
        self.0.get(index).map_or(0, |&word| u32::from_ne_bytes(word))
    }

    fn kind(self) -> u32 {
        self.word(1) >> 24 & 0x1f
    }

    /// The members of a struct or enum, each of so many words.
    fn members(self, words: usize) -> impl Iterator<Item = Self> {
        self.0[3..].chunks(words).map(Type)
    }
}

impl<'a> Btf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let header = Type(bytes.as_chunks().0);
        let section = |index| {
            let start = header.word(1) as usize + header.word(index) as usize;
            bytes.get(start..start + header.word(index + 1) as usize)
        };
        bytes.strip_prefix(&0xeb9f_u16.to_ne_bytes())?;
        let mut rest = section(2)?.as_chunks().0;
        let mut btf = Self { types: Vec::new(), names: section(4)?, named: HashMap::new() };
        while !rest.is_empty() {
            let (kind, count) = (Type(rest).kind(), Type(rest).word(1) as u16 as usize);
            let more = match kind {
                INT | 14 | 17 => 1,
                ARRAY => 3,
                STRUCT | UNION | 15 | 19 => 3 * count,
                ENUM | 13 => 2 * count,
                POINTER | 7..=12 | 16 | 18 => 0,
                _ => return None,
            };
            let (words, after) = rest.split_at_checked(3 + more)?;
            if matches!(kind, STRUCT | ENUM | TYPEDEF) {
                btf.named.entry(btf.name(Type(words))).or_default().push(Type(words));
            }
            btf.types.push(Type(words));
            rest = after;
        }
        Some(btf)
    }

    fn name(&self, of: Type) -> &'a [u8] {
        super::record::until_nul(self.names.get(of.word(0) as usize..).unwrap_or_default())
    }

    fn named(&self, name: &str, kind: u32) -> impl Iterator<Item = Type<'a>> {
        let all = self.named.get(name.as_bytes()).into_iter().flatten();
        all.copied().filter(move |found| found.kind() == kind)
    }

    fn behind(&self, id: u32) -> Option<Type<'a>> {
        let found = *self.types.get(id.checked_sub(1)? as usize)?;
        if ALIASES.contains(&found.kind()) { self.behind(found.word(2)) } else { Some(found) }
    }

    /// The offset and size of `struct.member.member`, or of a struct itself.
    pub fn find(&self, path: &str) -> Option<(u32, u32)> {
        self.locate(path).map(|(offset, found)| (offset, self.size(found)))
    }

    /// The way to a member and its size. The path may cross a pointer, as `struct.pointer->member`.
    pub fn route(&self, path: &str) -> Option<(Route, u32)> {
        let Some((to_pointer, rest)) = path.split_once("->") else {
            let (offset, size) = self.find(path)?;
            return Some((Route { offset, ..Route::default() }, size));
        };
        let (pointer, found) = self.locate(to_pointer).filter(|(_, it)| it.kind() == POINTER)?;
        // By name, for a pointer may lead to a mere declaration of its struct.
        let target = str::from_utf8(self.name(self.behind(found.word(2))?)).ok()?;
        let (offset, size) = self.find(&format!("{target}.{rest}"))?;
        Some((Route { pointers: 1, pointer, offset }, size))
    }

    fn locate(&self, path: &str) -> Option<(u32, Type<'a>)> {
        let mut names = path.split('.');
        self.named(names.next()?, STRUCT).find_map(|outer| {
            names.clone().try_fold((0, outer), |(base, outer), name| {
                self.member(outer, name).map(|(offset, inner)| (base + offset, inner))
            })
        })
    }

    /// Looks into anonymous structs and unions too, as C does.
    fn member(&self, outer: Type<'a>, name: &str) -> Option<(u32, Type<'a>)> {
        matches!(outer.kind(), STRUCT | UNION).then_some(())?;
        outer.members(3).find_map(|member| {
            let (offset, inner) = match self.name(member) {
                b"" => self.member(self.behind(member.word(1))?, name)?,
                found if found == name.as_bytes() => (0, self.behind(member.word(1))?),
                _ => return None,
            };
            Some(((member.word(2) & 0xff_ffff) / 8 + offset, inner))
        })
    }

    fn size(&self, of: Type) -> u32 {
        match of.kind() {
            INT | STRUCT | UNION | ENUM => of.word(2),
            ARRAY => of.word(5) * self.behind(of.word(3)).map_or(0, |item| self.size(item)),
            _ => size_of::<usize>() as u32,
        }
    }

    pub fn has_typedef(&self, name: &str) -> bool {
        self.named(name, TYPEDEF).next().is_some()
    }

    /// The value of a member of the enum `name`, which is empty for an anonymous one.
    pub fn constant(&self, name: &str, member: &str) -> Option<u32> {
        let mut members = self.named(name, ENUM).flat_map(|found| found.members(2));
        members.find(|&found| self.name(found) == member.as_bytes()).map(|found| found.word(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_running_kernels_well_known_layouts_are_found() {
        let bytes = std::fs::read("/sys/kernel/btf/vmlinux").unwrap();
        let btf = Btf::parse(&bytes).unwrap();
        assert_eq!(btf.find("list_head"), Some((0, 16)));
        assert_eq!(btf.find("qstr.name"), Some((8, 8)));
        assert_eq!(btf.find("qstr.hash_len"), Some((0, 8)), "it is in an anonymous union");
        assert_eq!(btf.find("task_struct.comm").unwrap().1, 16);
        assert_eq!(btf.find("task_struct.no_such_member"), None);
        assert_eq!(btf.constant("pid_type", "PIDTYPE_TGID"), Some(1));
        assert!(btf.has_typedef("atomic_t") && !btf.has_typedef("list_head"));
        assert!(Btf::parse(&bytes[..bytes.len() / 2]).is_none());
    }
}
