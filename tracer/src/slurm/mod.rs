pub mod config;
pub mod id;
pub mod message;
pub mod path;
pub mod titles;
