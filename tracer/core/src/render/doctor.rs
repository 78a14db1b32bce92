//! What `doctor` found.

use super::page::{ALARM, Page, REMEDY, STRONG, styled};
use crate::event::{Finding, Status};

pub fn findings(findings: &[Finding]) -> String {
    let mut page = Page::default();
    for Finding { status, message, remedy, .. } in findings {
        let (style, word) = match status {
            Status::Ok => (REMEDY, "ok"),
            Status::Warning => (STRONG, "warning"),
            Status::Failed => (ALARM, "FAILED"),
        };
        page.hang(&styled(style, format!("{word:9}")), message);
        if let Some(remedy) = remedy {
            page.hang(&format!("{:9}Remedy: ", ""), remedy);
        }
    }
    page.finish()
}
