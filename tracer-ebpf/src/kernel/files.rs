//! Mounts and the paths of files.

use tracer_common::record::FilePath;

use super::{at, has, pages_to_bytes, push_name, read, walk::Tree};

#[derive(Clone, Copy)]
pub struct Mount(pub u64);

impl Mount {
    /// The mount of a `struct path`.
    #[inline(always)]
    pub fn of_path(path: u64) -> Self {
        Self(read::<u64>(path + at!(path_mount)).wrapping_sub(at!(mount_vfs)))
    }

    /// The next mount at or below `root`, or 0.
    #[inline(always)]
    pub fn next(self, root: u64) -> u64 {
        mount_next(self.0, root)
    }

    /// What the files of a tmpfs take up, or 0 for any other file system.
    #[inline(always)]
    pub fn tmpfs_bytes(self) -> u64 {
        const TMPFS_MAGIC: u64 = 0x0102_1994;
        let block: u64 = read(self.0 + at!(mount_super));
        if read::<u64>(block + at!(super_magic)) != TMPFS_MAGIC {
            return 0;
        }
        let pages: i64 = read(read::<u64>(block + at!(super_info)) + at!(tmpfs_used_pages));
        pages_to_bytes(pages.max(0) as u64)
    }

    #[inline(always)]
    pub fn write_path(self, path: &mut FilePath) {
        write_file_path(path, self, read(self.0 + at!(mount_root)));
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn mount_next(at: u64, root: u64) -> u64 {
    let tree = Tree {
        parent: at!(mount_parent),
        children: at!(mount_children),
        sibling: at!(mount_sibling),
    };
    tree.next(at, root, true)
}

/// Writes the path of a file from the top of its mount namespace.
#[inline(always)]
pub fn write_file_path(path: &mut FilePath, Mount(mut mount): Mount, mut dentry: u64) {
    (path.len, path.is_whole) = (0, 0);
    for _ in 0..32 {
        if dentry == 0 {
            break;
        }
        if dentry == read(mount + at!(mount_root)) {
            let parent = read(mount + at!(mount_parent));
            if parent == mount {
                path.is_whole = 1;
                break;
            }
            (dentry, mount) = (read(mount + at!(mount_point)), parent);
        } else if push_name(path, read(dentry + at!(dentry_name))) {
            dentry = read(dentry + at!(dentry_parent));
        } else {
            break;
        }
    }
}

/// A name in a file system's tree.
#[derive(Clone, Copy)]
pub struct Dentry(pub u64);

impl Dentry {
    /// None on a kernel whose tree cannot be walked.
    #[inline(always)]
    pub fn root_of(mount: Mount) -> Option<Self> {
        (has!(tmpfs_files)).then(|| Self(read(mount.0 + at!(mount_root))))
    }

    /// What its file takes up if that is this user's. A deleted file stays in the tree while it is
    /// open, and counts as nothing.
    #[inline(always)]
    pub fn bytes_of(self, uid: u32) -> u64 {
        let inode: u64 = read(self.0 + at!(dentry_inode));
        let links = read::<u32>(inode + at!(inode_links));
        if links == 0 || read::<u32>(inode + at!(inode_uid)) != uid {
            return 0;
        }
        read::<u64>(inode + at!(inode_blocks)) * 512
    }

    #[inline(always)]
    pub fn next(self, root: u64) -> u64 {
        let tree = Tree {
            parent: at!(dentry_parent),
            children: at!(dentry_children),
            sibling: at!(dentry_sibling),
        };
        tree.next(self.0, root, true)
    }
}
