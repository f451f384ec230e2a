//! What the API says of Services, beside what kube-proxy has made of them.

pub mod endpoints;
pub mod proxy_diff;
pub mod selection;
pub mod slice_diff;
