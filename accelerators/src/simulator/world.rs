//! The state that the host and all tiles share: the stores, the accesses to them, and the run's totals. It lasts for
//! the whole program, so a grid sees what earlier grids wrote.

use sparsec_dialects::Encoding;
use sparsec_runtime::system::interrupt::ThrottledCheck;
use sparsec_runtime::tensor::window::Bounds;
use sparsec_runtime::{Error, Result, Tensor};

use super::memory::{AccessKind, Store, StoreAccess};
use super::value::{View, ViewRoot};
use crate::profile::ProductProfile;

/// The most operations that all tiles together may execute in one program, not counting those inside compute bodies. It
/// stops a run that would go on almost for ever.
pub const MAX_OPERATIONS: u64 = 1 << 27;

#[derive(Default)]
pub struct World {
    pub stores: Vec<Store>,
    /// Every access to a store in the current grid, for the race check.
    pub accesses: Vec<StoreAccess>,
    /// The bytes that have gone into and out of tiles.
    pub moved_bytes: u64,
    /// The bytes that transfers have read from HBM and written to it.
    pub hbm_bytes: f64,
    /// The figures of each product on a Flexagon.
    pub products: Vec<ProductProfile>,
    /// The bytes of results that those products wrote.
    pub product_bytes: u64,
    operations: u64,
    steps: ThrottledCheck,
}

/// The tile that accesses a store, with what the race check needs to know about it.
#[derive(Clone, Copy)]
pub struct Accessor {
    pub tile: usize,
    pub core: usize,
    /// How many barriers and exchanges the tile has passed.
    pub epoch: u32,
}

impl World {
    /// Counts one operation of a tile. Fails past [`MAX_OPERATIONS`], or if the user has interrupted the run.
    pub fn count_operation(&mut self) -> Result<()> {
        self.operations += 1;
        self.steps.check()?;
        if self.operations > MAX_OPERATIONS {
            Err(Error::limit("the tiles pass the limit of 2^27 operations"))
        } else {
            Ok(())
        }
    }

    /// Starts an access to a store, and returns its index in `accesses`.
    pub fn begin_access(&mut self, Accessor { tile, core, epoch }: Accessor, kind: AccessKind) -> usize {
        self.accesses.push(StoreAccess { tile, core, kind, start_epoch: epoch, end_epoch: None });
        self.accesses.len() - 1
    }

    /// The bounds of a `view`, which must refer to a store.
    pub fn bounds(&self, view: &View) -> Bounds {
        let ViewRoot::Store(store) = view.root else { unreachable!("the view must be of a store") };
        view.bounds.clone().unwrap_or_else(|| Bounds::whole(&self.stores[store].shape))
    }

    /// Reads a `view` of `store`, as a tensor with the index widths of `target`.
    pub fn read(
        &mut self,
        accessor: Accessor,
        store: usize,
        view: &View,
        target: &Encoding,
    ) -> Result<Tensor<'static>> {
        let bounds = self.bounds(view);
        self.begin_access(accessor, AccessKind::Reads);
        self.stores[store].read(&bounds, target, &self.accesses)
    }

    pub fn write(&mut self, accessor: Accessor, store: usize, view: &View, contents: &Tensor<'static>) -> Result<()> {
        let bounds = self.bounds(view);
        self.begin_access(accessor, AccessKind::Writes);
        self.stores[store].write(&bounds, contents, &self.accesses)
    }
}
