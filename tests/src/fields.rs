//! Reads and checks events by their public field names, with none of the tracer's own types.

use serde_json::Value;

pub const MIB: u64 = 1 << 20;
const STRIDE_MIB: u64 = 1;

/// Paths are dotted, as `oom.tasks.0.task`. A failure prints the whole event.
pub trait Fields {
    /// `Null` for a field that is left out.
    fn at(&self, path: &str) -> &Value;

    #[track_caller]
    fn number(&self, path: &str) -> u64 {
        let Some(number) = self.at(path).as_u64() else { panic!("no {path} in {}", self.at("")) };
        number
    }

    #[track_caller]
    fn text(&self, path: &str) -> &str {
        let Some(text) = self.at(path).as_str() else { panic!("no {path} in {}", self.at("")) };
        text
    }

    fn rows(&self, path: &str) -> &[Value] {
        self.at(path).as_array().map_or(&[], Vec::as_slice)
    }

    /// Whether each path in the object `fields` has the value given there.
    fn has(&self, fields: &Value) -> bool {
        fields.as_object().unwrap().iter().all(|(path, value)| self.at(path) == value)
    }

    #[track_caller]
    fn assert(&self, fields: Value) {
        for (path, value) in fields.as_object().unwrap() {
            let found = self.at(path);
            assert!(found == value, "{path} is {found}, not {value}, in {}", self.at(""));
        }
    }

    /// The first row of an array that has these fields.
    #[track_caller]
    fn row(&self, path: &str, fields: Value) -> &Value {
        let row = self.rows(path).iter().find(|row| row.has(&fields));
        let Some(row) = row else { panic!("no {fields} in {path} of {}", self.at("")) };
        row
    }

    /// A size is from `least` to `most` MiB.
    #[track_caller]
    fn assert_between(&self, path: &str, least: u64, most: u64) {
        let mib = self.number(path) as f64 / MIB as f64;
        let fits = (least as f64..=most as f64).contains(&mib);
        assert!(fits, "{path} is {mib:.1} MiB, not {least} to {most}, in {}", self.at(""));
    }

    /// A size is `mib` MiB within the promised tolerance, with `cpus` allocating small pages.
    #[track_caller]
    fn assert_near(&self, path: &str, mib: u64, cpus: u64) {
        self.assert_near_with_pages(path, mib, cpus, 0);
    }

    /// The same, where they allocate huge pages of `page_mib`.
    #[track_caller]
    fn assert_near_with_pages(&self, path: &str, mib: u64, cpus: u64, page_mib: u64) {
        let tolerance = (mib / 50).max(4) + cpus * (STRIDE_MIB + page_mib);
        self.assert_between(path, mib.saturating_sub(tolerance), mib + tolerance);
    }
}

impl Fields for Value {
    fn at(&self, path: &str) -> &Value {
        path.split_terminator('.').fold(self, |value, key| match key.parse::<usize>() {
            Ok(index) => &value[index],
            Err(_) => &value[key],
        })
    }
}
