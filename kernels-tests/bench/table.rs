//! The benchmark's findings as data, and as Markdown.

pub use ptxsan_test_toolkit::Table;

/// One line of the table of ratios.
pub struct Row {
    pub measure: String,
    /// Or why there is no figure.
    pub measured: String,
    /// The figures of what it is compared with, from the same run.
    pub beside: String,
    pub bar: String,
    /// `None` if it was not measured.
    pub is_met: Option<bool>,
    /// Whether a miss fails the benchmark. Never so for a time.
    pub is_enforced: bool,
}

impl Row {
    /// A row that has no figure yet.
    pub fn new(measure: impl Into<String>, bar: impl Into<String>) -> Self {
        let (measure, bar) = (measure.into(), bar.into());
        Self { measure, measured: String::new(), beside: String::new(), bar, is_met: None, is_enforced: false }
    }

    /// Gives it a figure that is the same on every run, so that a miss fails the benchmark.
    pub fn counted(self, measured: impl Into<String>, is_met: bool) -> Self {
        Self { is_enforced: true, ..self.timed(measured, is_met) }
    }

    /// Gives it a figure that depends on the machine and its load, so that a miss is only shown.
    pub fn timed(self, measured: impl Into<String>, is_met: bool) -> Self {
        Self { measured: measured.into(), is_met: Some(is_met), ..self }
    }

    /// Says what its figure needs, such as "a GPU".
    pub fn needs(self, what: &str) -> Self {
        Self { measured: format!("needs {what}"), ..self }
    }

    pub fn beside(self, beside: impl Into<String>) -> Self {
        Self { beside: beside.into(), ..self }
    }
}

pub fn ratios(rows: &[Row]) -> Table {
    let mut table = Table::new("ratios", &["measure", "ptxsan", "beside", "bar", "verdict"]);
    table.lines.extend(rows.iter().map(|row| {
        let verdict = row.is_met.map_or("not measured", |is_met| if is_met { "met" } else { "MISSED" });
        [&row.measure, &row.measured, &row.beside, &row.bar, verdict].map(String::from).into()
    }));
    table
}

pub fn geometric_mean(ratios: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = ratios.len() as f64;
    (ratios.map(f64::ln).sum::<f64>() / count).exp()
}
