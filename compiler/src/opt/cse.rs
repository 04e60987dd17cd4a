//! Common subexpression elimination: replaces a pure operation by an equal one that dominates it.
//!
//! ```text
//! a = n + n          a = n + n
//! b = n + n          yield a, a
//! yield a, b
//! ```
//!
//! Control flow is structured, so an operation dominates what follows it in its region, at any depth. Loads are not
//! merged, since a store may come between them. `forward_stores` removes the loads of values that were just stored.

use rustc_hash::FxHashMap;
use sparsec_dialects::{Function, OpData, OpKind, Region, Rewrite, Rewriter, Type, Value, Values};

pub fn run(function: &Function) -> Function {
    let mut pass = Cse { rewriter: Rewriter::new(function), scopes: vec![FxHashMap::default()] };
    pass.body();
    pass.rewriter.finish()
}

struct Cse<'a> {
    rewriter: Rewriter<'a>,
    /// For each region around the operation being copied, outermost first, the results of its pure operations so far.
    /// The key is an operation's kind, operands and result type.
    scopes: Vec<FxHashMap<(&'a OpKind, Values, &'a Type), Value>>,
}

impl<'a> Rewrite<'a> for Cse<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn op(&mut self, op: &'a OpData) {
        if !op.opcode.is_pure() {
            return self.copy(op);
        }
        let (old, result) = (self.rewriter.source, op.results[0]);
        let key = (&op.kind, self.rewriter.all(&op.operands), old.ty(result));
        if let Some(&equal) = self.scopes.iter().find_map(|scope| scope.get(&key)) {
            return self.rewriter.set(result, equal);
        }
        self.copy(op);
        self.scopes.last_mut().expect("the body has a scope").insert(key, self.rewriter.get(result));
    }

    fn copy_region(&mut self, op: &'a OpData, region_index: usize) -> Region {
        self.scopes.push(FxHashMap::default());
        let region = self.default_copy_region(op, region_index);
        self.scopes.pop();
        region
    }
}
