//! Rates against record size, as an SVG plot.

use std::collections::BTreeSet;

use anyhow::Result;
use plotters::coord::combinators::WithKeyPoints;
use plotters::prelude::*;
use plotters::style::full_palette::{
    BLUE_700, BROWN_500, GREEN_700, GREY_500, ORANGE_800, PURPLE_400, RED_700, TEAL_500,
};

use crate::contenders::CONTENDERS;
use crate::rows::size_name;
use crate::series::Series;

/// In the order of the contenders. All stand out on white.
const COLOURS: [RGBColor; 9] =
    [BLACK, BLUE_700, ORANGE_800, GREY_500, PURPLE_400, GREEN_700, TEAL_500, RED_700, BROWN_500];

pub struct Point {
    pub contender: &'static str,
    pub size: usize,
    pub bytes_a_second: f64,
}

/// Draws on rank 0, if there are at least two sizes.
pub fn by_size(series: &Series<'_>, work: &str, points: &[Point]) -> Result<()> {
    let Series { job, settings, .. } = series;
    let Some(path) = settings.plot.as_ref().filter(|_| job.rank == 0) else { return Ok(()) };
    let place = if settings.hosts.is_some() { "several hosts" } else { "one node" };
    let title = format!("{work}, {} ranks on {place}", job.ranks);
    let ticks = Vec::from_iter(BTreeSet::from_iter(points.iter().map(|point| point.size)));
    let [left, .., right] = ticks[..] else { return Ok(()) };
    let curve = |name| -> Vec<(usize, f64)> {
        let at =
            |&x: &usize| points.iter().find(|point| (point.contender, point.size) == (name, x));
        ticks.iter().filter_map(at).map(|point| (point.size, point.bytes_a_second / 1e6)).collect()
    };
    let curves: Vec<_> = CONTENDERS.iter().map(|c| (c.name, curve(c.name))).collect();
    let rates = || curves.iter().flat_map(|(_, points)| points).map(|point| point.1);
    let (low, high) = (rates().fold(f64::MAX, f64::min), rates().fold(0.0, f64::max));

    let canvas = SVGBackend::new(path, (760, 480)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let x_axis: WithKeyPoints<LogCoord<usize>> =
        LogCoord::from((left..right).log_scale()).with_key_points(ticks);
    // The room below the curves is for the legend.
    let y_axis = (low / 8.0..high * 2.0).log_scale();
    let mut chart = ChartBuilder::on(&canvas)
        .caption(title, ("sans-serif", 22))
        .margin(24)
        .x_label_area_size(44)
        .y_label_area_size(68)
        .build_cartesian_2d(x_axis, y_axis)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style(("sans-serif", 16))
        .x_desc("Record size")
        .x_label_formatter(&|&x| size_name(x))
        .y_desc("MB/s, all ranks together")
        .y_label_formatter(&f64::to_string)
        .draw()?;
    for (index, (name, points)) in curves.into_iter().enumerate() {
        if !points.is_empty() {
            let style = COLOURS[index % COLOURS.len()].filled().stroke_width(2);
            chart
                .draw_series(LineSeries::new(points, style).point_size(3))?
                .label(name)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        }
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::LowerRight)
        .label_font(("sans-serif", 16))
        .background_style(WHITE.mix(0.8))
        .draw()?;
    Ok(canvas.present()?)
}
