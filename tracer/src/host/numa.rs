//! The machine's NUMA nodes.

pub fn online_nodes() -> Vec<u32> {
    nodes("online")
}

pub fn nodes_with_memory() -> Vec<u32> {
    nodes("has_memory")
}

/// A kernel built without NUMA has no such file, and one node.
fn nodes(state: &str) -> Vec<u32> {
    let list = std::fs::read_to_string(format!("/sys/devices/system/node/{state}"));
    parse_list(list.as_deref().unwrap_or("0")).collect()
}

/// `0-2,5`, as the kernel writes a set of nodes, up to the first thing that is not part of it.
pub fn parse_list(list: &str) -> impl Iterator<Item = u32> {
    let range = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').map_while(range).flatten()
}

#[cfg(test)]
mod tests {
    #[test]
    fn node_numbers_may_have_gaps() {
        assert_eq!(Vec::from_iter(super::parse_list("0,8,250-252\n")), [0, 8, 250, 251, 252]);
    }
}
