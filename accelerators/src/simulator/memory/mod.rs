//! The two places where a simulated machine keeps data. A *buffer* is in one tile's private memory (`local`). A *store*
//! is a tensor that many tiles can reach (`store`), so its accesses are checked for races (`history`).

mod history;
mod local;
mod store;

pub use self::history::{AccessHistory, AccessKind, StoreAccess};
pub use self::local::{BufferLock, BufferType, MORE_ROOM, TileMemory};
pub use self::store::{Store, add_to};
