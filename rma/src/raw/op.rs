//! The element types that MPI updates atomically, and the operations that fit each.

use std::marker::PhantomData;

use bytemuck::Pod;

use self::sealed::Family;
use crate::ffi;

/// An element that MPI can update atomically: `f32`, `f64` or an [`Integer`].
pub trait Number: Pod + sealed::Number {}

/// An integer of 8 to 64 bits, `usize` and `isize` included.
pub trait Integer: Number {}

pub(crate) mod sealed {
    #[derive(Debug, PartialEq)]
    pub enum Family {
        Float,
        Signed,
        Unsigned,
    }

    pub trait Number {
        const FAMILY: Family;

        /// The predefined datatype of this size and meaning.
        fn datatype() -> crate::ffi::MPI_Datatype;
    }
}

macro_rules! numbers {
    ($family:ident: $($number:ty = $datatype:expr),* $(,)?) => {$(
        impl sealed::Number for $number {
            const FAMILY: Family = Family::$family;

            #[inline]
            fn datatype() -> ffi::MPI_Datatype {
                $datatype
            }
        }
        impl Number for $number {}
        numbers!(@integer $family $number);
    )*};
    (@integer Float $number:ty) => {};
    (@integer $family:ident $number:ty) => { impl Integer for $number {} };
}

numbers! { Float: f32 = ffi::RSMPI_FLOAT, f64 = ffi::RSMPI_DOUBLE }

numbers! { Signed:
    i8 = ffi::RSMPI_INT8_T,
    i16 = ffi::RSMPI_INT16_T,
    i32 = ffi::RSMPI_INT32_T,
    i64 = ffi::RSMPI_INT64_T,
    isize = if isize::BITS == 64 { ffi::RSMPI_INT64_T } else { ffi::RSMPI_INT32_T },
}

numbers! { Unsigned:
    u8 = ffi::RSMPI_UINT8_T,
    u16 = ffi::RSMPI_UINT16_T,
    u32 = ffi::RSMPI_UINT32_T,
    u64 = ffi::RSMPI_UINT64_T,
    usize = if usize::BITS == 64 { ffi::RSMPI_UINT64_T } else { ffi::RSMPI_UINT32_T },
}

/// How an atomic update combines an element of type `T` with its operand.
///
/// MPI promises atomicity, element by element, among updates with the same operation and atomic
/// loads. Beside another operation or a compare-and-swap, it is up to the library.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Op<T>(Kind, PhantomData<T>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Load,
    Replace,
    Sum,
    Product,
    Min,
    Max,
    BitAnd,
    BitOr,
    BitXor,
    LogicalAnd,
    LogicalOr,
    LogicalXor,
}

impl<T: Number> Op<T> {
    /// Valid only in the calls that fetch, which is why it is not public.
    pub(crate) const LOAD: Self = Self(Kind::Load, PhantomData);
    /// Stores the operand.
    pub const REPLACE: Self = Self(Kind::Replace, PhantomData);
    /// Adds the operand. Integers wrap around.
    pub const SUM: Self = Self(Kind::Sum, PhantomData);
    /// Multiplies by the operand.
    pub const PRODUCT: Self = Self(Kind::Product, PhantomData);
    /// Keeps the smaller. With unsigned elements this is an error on a library that would compare
    /// them as signed, such as MPICH 4.0.
    pub const MIN: Self = Self(Kind::Min, PhantomData);
    /// Keeps the larger, and is otherwise like [`MIN`](Self::MIN).
    pub const MAX: Self = Self(Kind::Max, PhantomData);

    #[inline]
    pub(crate) fn compares_unsigned(self) -> bool {
        T::FAMILY == Family::Unsigned && matches!(self.0, Kind::Min | Kind::Max)
    }

    #[inline]
    pub(crate) fn is_sum(self) -> bool {
        self.0 == Kind::Sum
    }

    #[inline]
    pub(crate) fn raw(self) -> ffi::MPI_Op {
        match self.0 {
            Kind::Load => ffi::SHAREDFP_NO_OP,
            Kind::Replace => ffi::SHAREDFP_REPLACE,
            Kind::Sum => ffi::RSMPI_SUM,
            Kind::Product => ffi::RSMPI_PROD,
            Kind::Min => ffi::RSMPI_MIN,
            Kind::Max => ffi::RSMPI_MAX,
            Kind::BitAnd => ffi::RSMPI_BAND,
            Kind::BitOr => ffi::RSMPI_BOR,
            Kind::BitXor => ffi::RSMPI_BXOR,
            Kind::LogicalAnd => ffi::RSMPI_LAND,
            Kind::LogicalOr => ffi::RSMPI_LOR,
            Kind::LogicalXor => ffi::RSMPI_LXOR,
        }
    }
}

impl<T: Integer> Op<T> {
    /// `element & operand`.
    pub const BIT_AND: Self = Self(Kind::BitAnd, PhantomData);
    /// `element | operand`.
    pub const BIT_OR: Self = Self(Kind::BitOr, PhantomData);
    /// `element ^ operand`.
    pub const BIT_XOR: Self = Self(Kind::BitXor, PhantomData);
    /// 1 if neither is 0, or else 0.
    pub const LOGICAL_AND: Self = Self(Kind::LogicalAnd, PhantomData);
    /// 0 if both are 0, or else 1.
    pub const LOGICAL_OR: Self = Self(Kind::LogicalOr, PhantomData);
    /// 1 if exactly one is 0, or else 0.
    pub const LOGICAL_XOR: Self = Self(Kind::LogicalXor, PhantomData);
}
