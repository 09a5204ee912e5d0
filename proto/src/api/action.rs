//! What each function does, and which memory it reads and writes, as the table says.

use super::{Api, Param, Role};
use crate::Kind;

/// What a function does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Asks for something, and changes nothing.
    Query,
    /// Makes objects or an allocation.
    Create,
    Retain,
    Release,
    /// Ends SVM or USM allocations.
    Free,
    /// Builds, compiles or links.
    Build,
    /// Sets one argument of a kernel.
    SetArgument,
    SetCallback,
    /// Changes an object in some other way.
    Configure,
    /// Enqueues a kernel.
    Launch,
    /// Enqueues a read, a write or a copy.
    Transfer,
    Fill,
    Map,
    Unmap,
    /// Says where memory will be needed. Its contents do not change.
    Hint,
    /// Waits for commands, orders them, or lets them start.
    Synchronize,
    /// Records a command into a command buffer.
    Record,
    Other,
}

/// The parameters that an entry marks. No function has two with the same mark.
#[derive(Clone, Copy)]
struct Marks {
    read: Option<Param>,
    written: Option<Param>,
}

macro_rules! classify {
    ($($id:literal $name:ident $since:literal $action:ident (
        $($parameter:ident: $role:ident $([$length:ident])? $(@$mark:ident)?),*
        $(+ $event:ident $(, $errcode:ident)?)? $(? $value:ident)? $(& $sync_point:ident)?
    ) -> $returns:ident $(, $unreplayable:literal)?;)*) => {
        impl Api {
            #[inline]
            pub const fn action(self) -> Action {
                match self {
                    $(Self::$name => Action::$action,)*
                }
            }

            const fn marks(self) -> Marks {
                let mut marks = Marks { read: None, written: None };
                match self {
                    $(Self::$name => { $($(marks.$mark = Some(Param::$parameter);)?)* })*
                }
                marks
            }
        }
    };
}
crate::api_entries!(classify);

impl Api {
    /// The memory object or pointer whose memory it reads.
    pub const fn reads(self) -> Option<Param> {
        self.marks().read
    }

    /// The memory object or pointer whose memory it writes.
    pub const fn writes(self) -> Option<Param> {
        self.marks().written
    }

    #[inline]
    pub fn is_launch(self) -> bool {
        self.action() == Action::Launch
    }

    /// Whether it only asks for something.
    #[inline]
    pub fn is_query(self) -> bool {
        self.action() == Action::Query
    }

    /// By how much it changes the reference count of its first argument.
    #[inline]
    pub fn reference_change(self) -> i32 {
        match self.action() {
            Action::Retain => 1,
            Action::Release => -1,
            _ => 0,
        }
    }

    /// The function that retains (1) or releases (-1) objects of a kind.
    pub fn changing_references(kind: Kind, change: i32) -> Option<Self> {
        let mut functions = Self::ALL.iter().copied();
        functions.find(|api| api.reference_change() == change && api.parameters()[0].role == Role::Handle(kind))
    }

    /// Whether it ends SVM or USM allocations.
    #[inline]
    pub fn frees_allocations(self) -> bool {
        self.action() == Action::Free
    }

    /// Whether it builds, compiles or links.
    #[inline]
    pub fn is_build(self) -> bool {
        self.action() == Action::Build
    }

    /// Whether it records a command into a command buffer.
    #[inline]
    pub fn records_command(self) -> bool {
        self.action() == Action::Record
    }

    /// Whether it is the record of one change to a mutable command.
    pub fn updates_command(self) -> bool {
        matches!(self, Self::updateArgument | Self::updatePointer | Self::updateRange)
    }

    /// Whether it sets one argument of a kernel.
    #[inline]
    pub fn sets_argument(self) -> bool {
        self.action() == Action::SetArgument
    }

    /// Whether it changes what later launches of a kernel are given.
    pub fn configures_kernel(self) -> bool {
        self.sets_argument() || self == Self::clSetKernelExecInfo
    }

    /// Whether its job is to make an object of that kind, which it returns.
    pub fn creates(self, kind: Kind) -> bool {
        self.action() == Action::Create && self.function().returns == Role::Handle(kind)
    }

    /// Whether it makes an image of a format that the program gives.
    pub fn creates_image(self) -> bool {
        self.creates(Kind::Mem) && self.position(Param::format).is_some()
    }

    /// Whether it copies from a buffer or an image to host memory.
    pub fn is_read(self) -> bool {
        self.action() == Action::Transfer && self.writes() == Some(Param::host)
    }

    /// Whether it copies from host memory to a buffer or an image.
    pub fn is_write(self) -> bool {
        self.action() == Action::Transfer && self.reads() == Some(Param::host)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_transfer_marks_both_ends_and_a_fill_marks_one() {
        for &api in Api::ALL {
            let marked = (api.reads().is_some(), api.writes().is_some());
            match api.action() {
                Action::Transfer => assert_eq!(marked, (true, true), "{api:?}"),
                Action::Fill => assert_eq!(marked, (false, true), "{api:?}"),
                Action::Create => assert_eq!(marked, (api.position(Param::host).is_some(), false), "{api:?}"),
                Action::Record => {}
                _ => assert_eq!(marked, (false, false), "{api:?}"),
            }
        }
    }

    #[test]
    fn actions_agree_with_signatures() {
        for &api in Api::ALL {
            assert_eq!(api.records_command(), api.position(Param::sync_point).is_some(), "{api:?}");
            if api.position(Param::size_ret).is_some() {
                assert!(api.is_query(), "{api:?}");
            }
            if api.reference_change() != 0 {
                assert_eq!(api.parameters().len(), 1, "{api:?}");
            }
            if matches!(api.action(), Action::Launch | Action::Transfer | Action::Fill | Action::Map | Action::Unmap) {
                assert!(api.is_command(), "{api:?}");
            }
        }
    }
}
