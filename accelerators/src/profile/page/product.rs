//! The sections about a product on a Flexagon: a table of its figures beside those of the other dataflows, and a heat
//! map of the load on each multiplier.

use maud::{Markup, html};

use super::load;
use crate::profile::ProductProfile;
use crate::profile::units::{count, ratio};

pub fn sections(product: &ProductProfile) -> Markup {
    let ((names, columns), loads) = (product.table(), &product.counts.multiplications);
    let max_load = loads.iter().copied().max().unwrap_or(0);
    html! {
        section {
            h2 { "The product" }
            p.caption { (product.operands()) ". " @for remark in product.remarks() { (remark) " " } }
            table {
                tr {
                    th {}
                    @for (dataflow, _) in &columns {
                        @let is_chosen = columns.len() > 1 && *dataflow == product.dataflow;
                        th.number { (dataflow.name()) @if is_chosen { " (chosen)" } }
                    }
                }
                @for (figure, name) in names.iter().enumerate() {
                    tr { td { (name) } @for (_, cells) in &columns { td.number { (cells[figure]) } } }
                }
            }
        }
        section {
            h2 { "Load" }
            p.caption { "The work of each multiplier, from left to right." }
            .legend { (load::scale(max_load, "multiplications")) }
            .heat style={ "--columns:" (loads.len().clamp(32, 64)) } {
                @for (multiplier, &multiplications) in loads.iter().enumerate() {
                    div style={ "background:" (load::colour(ratio(multiplications as f64, max_load as f64))) }
                        title={ "multiplier " (multiplier) ": " (count(multiplications)) } {}
                }
            }
        }
    }
}
