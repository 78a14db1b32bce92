pub mod config;
pub mod environment;
pub mod id;
pub mod message;
pub mod nodes;
pub mod path;
pub mod titles;
