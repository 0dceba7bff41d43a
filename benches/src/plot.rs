//! The results as SVG plots.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use plotters::coord::combinators::WithKeyPoints;
use plotters::prelude::*;
use plotters::style::full_palette::{
    BLUE_700, BROWN_500, GREEN_700, GREY_500, ORANGE_800, PURPLE_400, RED_700, TEAL_500,
};

use crate::contenders::CONTENDERS;
use crate::results::{Figure, Line};
use crate::rows::{Row, size_name};

/// In the order of the contenders. All stand out on white.
const COLOURS: [RGBColor; 9] =
    [BLACK, BLUE_700, ORANGE_800, GREY_500, PURPLE_400, GREEN_700, TEAL_500, RED_700, BROWN_500];

/// A contender's rate at a place on the x axis.
pub struct Point {
    pub contender: &'static str,
    pub x: usize,
    pub bytes_a_second: f64,
}

/// Draws each plot for which there are at least two places.
pub fn draw_all(figures: &[Figure], out: &Path) -> Result<()> {
    let Some(first) = figures.first() else { return Ok(()) };
    let points = |place: &dyn Fn(&Figure) -> Option<usize>| -> Vec<_> {
        let point = |line: &Line<'_>, contender| {
            let bytes_a_second = line.rate(contender)? * line.0[0].row.size as f64;
            Some(Point { contender, x: place(&line.0[0])?, bytes_a_second })
        };
        let of_line = |line| CONTENDERS.iter().filter_map(move |it| point(&line, it.name));
        Line::all(figures).flat_map(of_line).collect()
    };
    let work = first.row.work();
    let sizes =
        points(&|f| (f.layout == first.layout && f.row.work() == work).then_some(f.row.size));
    by_size(&out.join("rate-by-size.svg"), &format!("{work}, {} ranks", first.ranks), &sizes)?;

    let ranks = points(&|f| (f.row == Row::HEADLINE).then_some(f.ranks as usize));
    let title = Row::HEADLINE.to_string();
    draw(&out.join("rate-by-ranks.svg"), &title, "Ranks", |n| n.to_string(), &ranks)
}

/// Draws `points` whose places are record sizes.
pub fn by_size(path: &Path, title: &str, points: &[Point]) -> Result<()> {
    draw(path, title, "Record size", size_name, points)
}

fn draw(
    path: &Path,
    title: &str,
    x_title: &str,
    x_label: fn(usize) -> String,
    points: &[Point],
) -> Result<()> {
    let ticks = Vec::from_iter(BTreeSet::from_iter(points.iter().map(|point| point.x)));
    let [left, .., right] = ticks[..] else { return Ok(()) };
    let curve = |name| -> Vec<(usize, f64)> {
        let at = |&x: &usize| points.iter().find(|point| (point.contender, point.x) == (name, x));
        ticks.iter().filter_map(at).map(|point| (point.x, point.bytes_a_second / 1e6)).collect()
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
        .x_desc(x_title)
        .x_label_formatter(&|&x| x_label(x))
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
