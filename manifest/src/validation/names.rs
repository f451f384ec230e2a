//! The formats of names, ports and addresses.

use std::net::IpAddr;

use crate::{
    error::{Checked, Fault, shorten},
    field::Field,
};

#[derive(Clone, Copy)]
pub(super) struct Format {
    pub accepts: fn(&str) -> bool,
    /// What to write instead.
    advice: &'static str,
}

pub(super) const DNS_LABEL: Format = Format {
    accepts: |text| text.len() <= 63 && is_dns_word(text),
    advice: "Use up to 63 lower-case letters, digits and dashes, with no dash at either end",
};
pub(super) const DNS_SUBDOMAIN: Format = Format {
    accepts: is_subdomain,
    advice: "Use up to 253 lower-case letters, digits, dashes and dots, with a letter or digit at each end",
};
pub(super) const PATH_SEGMENT: Format = Format {
    accepts: |text| !matches!(text, "." | "..") && !text.contains(['/', '%']),
    advice: "A name cannot have `/` or `%`, and cannot be `.` or `..`",
};
pub(super) const LABEL_KEY: Format = Format {
    accepts: |text| match text.split_once('/') {
        Some((prefix, name)) => is_subdomain(prefix) && is_label_word(name),
        None => is_label_word(text),
    },
    advice: "Use up to 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end. \
        A prefix such as example.com/ may come first",
};
pub(super) const LABEL_VALUE: Format = Format {
    accepts: |text| text.is_empty() || is_label_word(text),
    advice: "Use up to 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end",
};
pub(super) const PORT_NAME: Format = Format {
    accepts: |text| {
        let has_letter = text.bytes().any(|byte| byte.is_ascii_lowercase());
        text.len() <= 15 && is_dns_word(text) && has_letter && !text.contains("--")
    },
    advice: "The name of a port has up to 15 lower-case letters, digits and single dashes, and at least one letter. \
        Write the number of a port without quotes",
};
pub(super) const DATA_KEY: Format = Format {
    accepts: |text| {
        (1..=253).contains(&text.len()) && text.bytes().all(is_word_byte) && text != "." && !text.starts_with("..")
    },
    advice: "Use up to 253 letters, digits, `-`, `_` and `.`",
};
pub(super) const VARIABLE_NAME: Format = Format {
    accepts: |text| text.bytes().all(|byte| (b' '..=b'~').contains(&byte) && byte != b'='),
    advice: "Use printable ASCII characters other than `=`",
};
pub(super) const SYSCTL_NAME: Format = Format {
    accepts: |text| text.split(['.', '/']).all(|part| is_dns_word(&part.replace('_', "-"))),
    advice: "Use a name such as net.core.somaxconn",
};
pub(super) const HEADER_NAME: Format = Format {
    accepts: |text| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-'),
    advice: "Use letters, digits and dashes",
};
pub(super) const RELATIVE_PATH: Format = Format {
    accepts: |text| !text.starts_with('/') && !has_parent_step(text),
    advice: "Use a relative path without `..`",
};
pub(super) const IP_ADDRESS: Format =
    Format { accepts: |text| address(text).is_some(), advice: "Use an IP address such as 192.0.2.1" };

impl Format {
    /// For a field that is required.
    pub fn check(self, field: Field<'_>) -> Checked {
        field.required()?;
        self.check_if_filled(field)
    }

    pub fn check_if_filled(self, field: Field<'_>) -> Checked {
        if field.is_filled() { self.check_text(field.text(), field) } else { Ok(()) }
    }

    /// For a field that may be left out, but may not be empty.
    pub fn check_if_present(self, field: Field<'_>) -> Checked {
        if field.exists() { self.check_text(field.text(), field) } else { Ok(()) }
    }

    /// For a `generateName`, which may end in a dash.
    pub fn check_prefix(self, field: Field<'_>) -> Checked {
        let is_valid_stem = field.text().strip_suffix('-').is_some_and(|stem| (self.accepts)(&format!("{stem}a")));
        if is_valid_stem { Ok(()) } else { self.check(field) }
    }

    /// For text that belongs to `field`, such as its key.
    pub fn check_text(self, text: &str, field: Field<'_>) -> Checked {
        if (self.accepts)(text) {
            return Ok(());
        }
        field.refuse(format_args!("{:?} is not valid. {}", shorten(text), self.advice))
    }
}

fn is_dns_word(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    text.bytes().all(is_allowed) && has_alphanumeric_ends(text)
}

fn is_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_word)
}

fn is_label_word(text: &str) -> bool {
    text.len() <= 63 && text.bytes().all(is_word_byte) && has_alphanumeric_ends(text)
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)
}

fn has_alphanumeric_ends(text: &str) -> bool {
    let is_alphanumeric = |character: char| character.is_ascii_alphanumeric();
    text.starts_with(is_alphanumeric) && text.ends_with(is_alphanumeric)
}

pub(super) fn has_parent_step(path: &str) -> bool {
    path.split('/').any(|step| step == "..")
}

/// The API server still allows leading zeros in an IPv4 address.
pub(super) fn address(text: &str) -> Option<IpAddr> {
    let with_zeros = || {
        let bytes: Vec<u8> = text.split('.').map(|part| part.parse().ok()).collect::<Option<_>>()?;
        <[u8; 4]>::try_from(bytes).ok().map(IpAddr::from)
    };
    text.parse().ok().or_else(with_zeros)
}

/// A reference to an object of any kind.
pub(super) fn reference(reference: Field<'_>) -> Checked {
    DNS_SUBDOMAIN.check_if_present(reference.get("apiGroup"))?;
    ["kind", "name"].into_iter().try_for_each(|key| PATH_SEGMENT.check(reference.get(key)))
}

/// For a field that is required.
pub(super) fn port_number(field: Field<'_>) -> Checked {
    field.required()?;
    field.between(1..=65535)
}

/// Zero means that the field is not set.
pub(super) fn optional_port_number(field: Field<'_>) -> Checked {
    if field.number() == 0 { Ok(()) } else { port_number(field) }
}

pub(super) fn port_number_or_name(field: Field<'_>) -> Checked {
    if field.value().is_string() { PORT_NAME.check(field) } else { port_number(field) }
}

pub(super) fn protocol(port: Field<'_>) -> Result<&str, Fault> {
    let protocol = port.get("protocol");
    protocol.one_of(&["TCP", "UDP", "SCTP"]).map(|()| protocol.text_or("TCP"))
}
