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
    parse_list(list.as_deref().unwrap_or("0"))
}

fn parse_list(list: &str) -> Vec<u32> {
    let ranges = list.trim().split(',').filter_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse().ok()?..=last.parse().ok()?)
    });
    ranges.flatten().collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn node_numbers_may_have_gaps() {
        assert_eq!(super::parse_list("0,8,250-252\n"), [0, 8, 250, 251, 252]);
    }
}
