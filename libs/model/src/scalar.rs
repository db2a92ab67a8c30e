//! Values that people write as text or as a bare number, and that `FromStr` checks.

use std::{fmt, marker::PhantomData, str::FromStr};

use serde::de::{Error, Visitor};

pub struct Scalar<T>(pub PhantomData<T>);

impl<T: FromStr<Err = String>> Visitor<'_> for Scalar<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("text or a whole number")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

/// Gives a type with `FromStr` and `Display` its serde and OpenAPI forms.
macro_rules! scalar {
    ($name:ty) => {
        $crate::scalar::scalar!($name, deserialize_any);
    };
    ($name:ty, $read:ident) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                out.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                input.$read($crate::scalar::Scalar(std::marker::PhantomData))
            }
        }

        impl utoipa::PartialSchema for $name {
            fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
                String::schema()
            }
        }

        impl utoipa::ToSchema for $name {}
    };
}

/// Defines a cheaply cloned string that `$check` has accepted. One that is read with
/// `deserialize_str` takes YAML's `007` or `3.11` as written, and JSON's numbers not at all.
macro_rules! checked_text {
    ($(#[$doc:meta])* $name:ident, $check:expr $(, $read:ident)?) => {
        $crate::scalar::checked_text!($(#[$doc])* $name(std::sync::Arc<str>), $check $(, $read)?);
    };
    ($(#[$doc:meta])* $name:ident($text:ty), $check:expr $(, $read:ident)?) => {
        $(#[$doc])*
        #[derive(Clone, Eq, PartialOrd, Ord)]
        pub struct $name($text);

        // Most that are equal are clones, whose text need not be fetched from memory.
        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                std::ptr::eq(self.as_str(), other.as_str()) || self.0 == other.0
            }
        }

        impl std::hash::Hash for $name {
            fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
                self.as_str().hash(state);
            }
        }

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                $check(text).map(|()| Self(text.into()))
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }

        $crate::scalar::scalar!($name $(, $read)?);
    };
}

pub(crate) use {checked_text, scalar};
