//! A product on a Flexagon: its figures, beside those of the other dataflows, and the load on each multiplier.

use maud::{Markup, html};

use super::load;
use crate::profile::ProductProfile;
use crate::profile::units::{count, ratio};

pub fn sections(product: &ProductProfile) -> Markup {
    let ((names, columns), loads) = (product.table(), &product.counts.multiplications);
    let most = loads.iter().copied().max().unwrap_or(0);
    html! {
        section {
            h2 { "The product" }
            p.caption { (product.operands()) ". " @for remark in product.remarks() { (remark) " " } }
            table {
                tr {
                    th {}
                    @for (dataflow, _) in &columns {
                        th.number { (dataflow.name()) @if columns.len() > 1 && *dataflow == product.dataflow { " (chosen)" } }
                    }
                }
                @for (at, name) in names.iter().enumerate() {
                    tr { td { (name) } @for (_, cells) in &columns { td.number { (cells[at]) } } }
                }
            }
        }
        section {
            h2 { "Load" }
            p.caption { "The work of each multiplier, from left to right." }
            .legend { (load::scale(most, "multiplications")) }
            .heat style={ "--columns:" (loads.len().clamp(32, 64)) } {
                @for (number, &own) in loads.iter().enumerate() {
                    div style={ "background:" (load::colour(ratio(own as f64, most as f64))) } title={ "multiplier " (number) ": " (count(own)) } {}
                }
            }
        }
    }
}
