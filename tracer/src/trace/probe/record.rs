//! The probes' records, as they come out of a ring buffer.

use bytemuck::try_pod_read_unaligned;
use oomtrace_core::event::Text;
use tracer_common::{
    CommandKey, Name,
    record::{
        Arguments, Body as _, Environment, Exit, Header, Kill, Level, Made, Path, Reading,
        Resident, Started, Stray, Tmpfs,
    },
};

#[derive(Clone, Debug)]
pub struct Record {
    /// Nanoseconds since boot.
    pub time: u64,
    pub body: Body,
}

macro_rules! bodies {
    ($($kind:ident),*) => {
        #[derive(Clone, Debug)]
        pub enum Body {
            $($kind(Box<$kind>),)*
        }

        impl Record {
            pub fn decode(bytes: &[u8]) -> Option<Self> {
                let (header, body) = bytes.split_at_checked(size_of::<Header>())?;
                let Header { kind, time } = try_pod_read_unaligned(header).ok()?;
                let body = match kind {
                    $($kind::KIND => Body::$kind(Box::new(try_pod_read_unaligned(body).ok()?)),)*
                    _ => return None,
                };
                Some(Self { time, body })
            }
        }
    };
}

bodies!(
    Made,
    Reading,
    Level,
    Started,
    Environment,
    CommandKey,
    Exit,
    Resident,
    Stray,
    Tmpfs,
    Kill,
    Arguments
);

/// The bytes before the first NUL.
pub fn until_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}

pub fn name(name: &Name) -> Text {
    until_nul(name).into()
}

/// A path from the root, if the probes could read all of it.
pub fn path<const N: usize>(path: &Path<N>) -> Option<Text> {
    let names = path.names.get(..path.len as usize).filter(|_| path.is_whole != 0)?;
    let names: Vec<&[u8]> =
        names.rsplit(|&byte| byte == 0).filter(|name| !name.is_empty()).collect();
    Some(Text::from(&[b"/", &names.join(&b'/')[..]].concat()[..]).cut(N))
}
