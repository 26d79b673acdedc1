mod compressed;
mod damaged;
mod examples;
mod families;
mod fixture;
mod goldens;
mod joint;
mod reading;
mod recorded;
#[path = "../../../../tests/common/reference.rs"]
mod reference;
