//! The release of Kubernetes, on which some of its behaviour depends.

/// A Kubernetes minor version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32);

impl Version {
    /// Reads `v1.30.3-eks-a737599`.
    pub fn parse(text: &str) -> Option<Self> {
        text.split('.').nth(1)?.parse().ok().map(Self)
    }

    /// Early 1.33 did not count them yet, but to assume that a port is held can never accuse the scheduler.
    pub fn counts_sidecar_ports(self) -> bool {
        self.0 >= 33
    }

    /// The feature gate `RelaxedServiceNameValidation` is on by default from 1.36.
    pub fn allows_leading_digit_in_service_name(self) -> bool {
        self.0 >= 36
    }
}
