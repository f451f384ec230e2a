//! Lets kube's watcher parse objects straight into our small types, so that no whole object is ever built.

use std::{borrow::Cow, fmt::Debug};

use kube::{Resource, api::ObjectMeta, core::DynamicResourceScope};
use portdrift_cluster::object::{Object, ObjectKind};
use serde::{Deserialize, Deserializer};
use strum::VariantArray;

use crate::Collection;

/// An object of the kind `ObjectKind::VARIANTS[KIND]`. A type is all that serde can be told.
#[derive(Clone, Debug)]
pub(crate) struct Watched<const KIND: usize> {
    pub object: Object,
    /// Only the resource version, from which the watcher resumes.
    metadata: Box<ObjectMeta>,
}

impl<const KIND: usize> Watched<KIND> {
    pub const KIND: ObjectKind = ObjectKind::VARIANTS[KIND];
}

impl<'de, const KIND: usize> Deserialize<'de> for Watched<KIND> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let object = Object::parse(Self::KIND, from)?;
        let resource_version = Some(object.meta().resource_version.clone());
        Ok(Self { object, metadata: Box::new(ObjectMeta { resource_version, ..ObjectMeta::default() }) })
    }
}

impl<const KIND: usize> Resource for Watched<KIND> {
    type DynamicType = ();
    type Scope = DynamicResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        Self::KIND.to_string().into()
    }

    fn group((): &()) -> Cow<'_, str> {
        Collection::of(Self::KIND).group_and_version().0.into()
    }

    fn version((): &()) -> Cow<'_, str> {
        Collection::of(Self::KIND).group_and_version().1.into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        Collection::of(Self::KIND).plural.into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
