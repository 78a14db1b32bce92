//! Long loops, on kernels that have no `bpf_loop`.

use super::read;

/// Defines `$name(first, root, argument)`, which follows `$step(at, root, argument)` from `first`
/// until it returns 0, and says whether it got there within 32,768 steps.
///
/// The verifier follows every turn of a loop, so one long loop is made of two short ones.
macro_rules! walker {
    ($visibility:vis $name:ident, $inner:ident, $step:ident) => {
        #[inline(always)]
        $visibility fn $name(mut at: u64, root: u64, argument: u64) -> bool {
            for _ in 0..256 {
                at = $inner(at, root, argument);
                if at == 0 {
                    return true;
                }
            }
            false
        }

        #[unsafe(no_mangle)]
        #[inline(never)]
        extern "C" fn $inner(mut at: u64, root: u64, argument: u64) -> u64 {
            for _ in 0..128 {
                at = $step(at, root, argument);
                if at == 0 {
                    break;
                }
            }
            at
        }
    };
}
pub(crate) use walker;

/// How many levels a walk can climb in one step. From any deeper it would end unseen.
pub const MAX_CLIMB: u32 = 32;

/// The offsets of the links of a tree whose nodes keep their children in a `list_head` or an `hlist_head`.
pub struct Tree {
    pub parent: u64,
    pub children: u64,
    pub sibling: u64,
}

impl Tree {
    /// The node after `at` in the subtree of `root`, parents first, or 0.
    #[inline(always)]
    pub fn next(&self, mut at: u64, root: u64, descend: bool) -> u64 {
        if descend {
            let first: u64 = read(at + self.children);
            if first != at + self.children && first != 0 {
                return first - self.sibling;
            }
        }
        for _ in 0..MAX_CLIMB {
            if at == root {
                break;
            }
            let (parent, next): (u64, u64) = (read(at + self.parent), read(at + self.sibling));
            if next != 0 && next != parent + self.children {
                return next - self.sibling;
            }
            at = parent;
        }
        0
    }
}
