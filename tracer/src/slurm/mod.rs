pub mod id;
pub mod message;
pub mod path;
