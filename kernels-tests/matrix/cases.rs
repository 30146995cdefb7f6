//! The axes of the matrix, and which of their combinations exist.

use clap::ValueEnum;

/// An axis: an enum whose values have a name in `kernels.cu` and on the command line, and a label in the docs.
macro_rules! axis {
    ($(#[$doc:meta])* $axis:ident { $($value:ident = $label:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
        #[value(rename_all = "snake_case")]
        pub enum $axis { $($value,)+ }

        impl $axis {
            pub const ALL: &[Self] = &[$(Self::$value,)+];

            pub fn label(self) -> &'static str {
                match self { $(Self::$value => $label,)+ }
            }

            pub fn name(self) -> String {
                self.to_possible_value().expect("no value is skipped").get_name().into()
            }
        }
    };
}

axis! {
    /// The object that is accessed.
    Space {
        Global = "global allocation",
        Interior = "the same, from an interior pointer",
        Field = "field of a struct",
        Managed = "managed allocation",
        Pinned = "pinned host memory",
        Registered = "registered host memory",
        StreamOrdered = "stream-ordered allocation",
        Pool = "piece of a pool",
        Mapping = "virtual mapping",
        Heap = "device heap",
        DeviceVariable = "`__device__` variable",
        ManagedVariable = "`__managed__` variable",
        ConstantVariable = "`__constant__` variable",
        StaticShared = "static shared array",
        DynamicShared = "dynamic shared memory",
        ClusterShared = "shared array of another block",
        LocalFrame = "local frame",
        LocalArray = "one array of a frame",
    }
}

axis! {
    /// What is wrong with the access.
    Fault {
        Adjacent = "adjacent",
        Far = "far",
        Underflow = "underflow",
        AfterFree = "after free",
        AfterReuse = "after reuse",
        AfterReturn = "after return",
    }
}

axis! {
    /// The instruction.
    Access {
        Load = "load",
        Store = "store",
        Atomic = "atomic",
        VectorLoad = "vector load",
        VectorStore = "vector store",
        VectorAtomic = "vector atomic",
        CpAsyncSource = "`cp.async` source",
        CpAsyncDestination = "`cp.async` destination",
        BulkSource = "bulk copy source",
        BulkDestination = "bulk copy destination",
        Ldmatrix = "`ldmatrix`",
        Stmatrix = "`stmatrix`",
        WmmaLoad = "`wmma` load",
        WmmaStore = "`wmma` store",
        Mbarrier = "`mbarrier`",
    }
}

axis! {
    /// How the pointer gets to the instruction.
    Route {
        Direct = "direct",
        Call = "through a call",
        Loaded = "loaded",
    }
}

/// One kernel of a space's module.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kernel {
    pub access: Access,
    pub route: Route,
}

impl Kernel {
    pub fn name(self) -> String {
        format!("{}_{}", self.access.name(), self.route.name())
    }
}

/// What an access does to its words.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Read,
    Write,
    AddInteger,
    AddFloat,
    /// Uses them as a barrier, whose bits are the device's own affair.
    Barrier,
}

impl Access {
    /// Its effect, the words that it covers, and their alignment, which is the least by which it can stray.
    pub fn shape(self) -> (Effect, i64, i64) {
        use Effect::{AddFloat, AddInteger, Barrier, Read, Write};
        match self {
            Self::Load => (Read, 1, 1),
            Self::Store => (Write, 1, 1),
            Self::Atomic => (AddInteger, 1, 1),
            Self::VectorLoad | Self::CpAsyncSource => (Read, 4, 4),
            Self::VectorStore | Self::CpAsyncDestination => (Write, 4, 4),
            Self::VectorAtomic => (AddFloat, 4, 4),
            Self::BulkSource => (Read, 8, 4),
            Self::BulkDestination => (Write, 8, 4),
            Self::Ldmatrix => (Read, 32, 4),
            Self::Stmatrix => (Write, 32, 4),
            Self::WmmaLoad => (Read, 128, 8),
            Self::WmmaStore => (Write, 128, 8),
            Self::Mbarrier => (Barrier, 2, 2),
        }
    }

    pub fn takes_a_warp(self) -> bool {
        matches!(self, Self::Ldmatrix | Self::Stmatrix | Self::WmmaLoad | Self::WmmaStore)
    }
}

impl Space {
    /// Whether the host makes the object, and passes it as a parameter. All such spaces share one module.
    pub fn is_parameter(self) -> bool {
        self <= Self::Mapping
    }

    /// The `space` that a report must give.
    pub fn reported(self) -> &'static str {
        match self {
            Self::Pinned | Self::Registered => "host",
            Self::ConstantVariable => "const",
            Self::StaticShared | Self::DynamicShared | Self::ClusterShared => "shared",
            Self::LocalFrame | Self::LocalArray => "local",
            _ => "global",
        }
    }

    /// The size of the object in words, as `kernels.cu` has it. A mapping's is the driver's to say.
    pub fn words(self) -> i64 {
        if matches!(self.reported(), "const" | "local") { 16 } else { 256 }
    }

    pub fn faults(self) -> Vec<Fault> {
        let exists = |fault: &Fault| match (fault, self) {
            (_, Self::Field) => *fault == Fault::Adjacent,
            (Fault::Adjacent | Fault::Far | Fault::Underflow, _) => true,
            (Fault::AfterFree | Fault::AfterReuse, _) => self <= Self::Heap,
            (Fault::AfterReturn, _) => self == Self::LocalFrame,
        };
        Fault::ALL.iter().copied().filter(exists).collect()
    }

    fn allows(self, access: Access) -> bool {
        use Access::*;
        match (self, self.reported()) {
            (_, "const") => matches!(access, Load | VectorLoad),
            (_, "local") => matches!(access, Load | Store | VectorLoad | VectorStore),
            (Self::ClusterShared, _) => matches!(access, Load | Store | Atomic | VectorLoad | VectorStore),
            (_, "shared") => !matches!(access, VectorAtomic | CpAsyncSource),
            (Self::Heap, _) if access.takes_a_warp() => false,
            _ => !matches!(access, CpAsyncDestination | Ldmatrix | Stmatrix | Mbarrier),
        }
    }

    pub fn kernels(self) -> Vec<Kernel> {
        let accesses = Access::ALL.iter().filter(|access| self.allows(**access));
        accesses.flat_map(|&access| Route::ALL.iter().map(move |&route| Kernel { access, route })).collect()
    }
}
