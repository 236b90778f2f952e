//! The ROC and calibration curves, as SVG.

use oarlock_core::{Result, error};
use oarlock_runtime::Evaluation;
use plotters::coord::Shift;
use plotters::prelude::*;

type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;

pub(super) fn curves(evaluation: &Evaluation) -> Result<String> {
    let Some(auc) = evaluation.summary.auc else {
        return Err(error!(Usage, "--plot needs labels of two classes"));
    };
    let mut svg = String::new();
    let draw = |root: DrawingArea<SVGBackend<'_>, Shift>| -> Drawn {
        root.fill(&WHITE)?;
        let (left, right) = root.split_horizontally(480);
        panel(
            &left,
            &format!("ROC curve, AUC {auc:.4}"),
            ["False positive rate", "True positive rate"],
            &evaluation.roc_curve,
        )?;
        panel(&right, "Calibration", ["Mean score", "Share of positives"], &evaluation.calibration_curve)?;
        root.present()
    };
    draw(SVGBackend::with_string(&mut svg, (960, 480)).into_drawing_area())
        .map_err(|cause| error!(Storage, "the plot cannot be drawn: {cause}"))?;
    Ok(svg)
}

/// A curve over the diagonal. Click rates are small, so the axes end where the curve does.
fn panel(area: &DrawingArea<SVGBackend<'_>, Shift>, title: &str, [x, y]: [&str; 2], points: &[(f64, f64)]) -> Drawn {
    let end = (1.05 * points.iter().map(|point| point.0.max(point.1)).fold(1e-6, f64::max)).min(1.0);
    let mut builder = ChartBuilder::on(area);
    builder.caption(title, ("sans-serif", 22)).margin(16).x_label_area_size(44).y_label_area_size(60);
    let mut chart = builder.build_cartesian_2d(0.0..end, 0.0..end)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.08))
        .label_style(("sans-serif", 15))
        .x_labels(6)
        .y_labels(6)
        .x_desc(x)
        .y_desc(y)
        .draw()?;
    chart.draw_series(LineSeries::new([(0.0, 0.0), (end, end)], BLACK.mix(0.4)))?;
    chart.draw_series(LineSeries::new(points.iter().copied(), RGBColor(0, 90, 170).stroke_width(2))).map(drop)
}
