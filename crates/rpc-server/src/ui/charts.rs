//! The dashboard's charts, as SVG. Their colours suit a light page and a dark one.

use std::io;

use plotters::chart::MeshStyle;
use plotters::coord::Shift;
use plotters::coord::ranged1d::DefaultFormatting;
use plotters::prelude::*;
use pool_service::FeeBand;

const HEIGHT: u32 = 220;
const PENDING: RGBColor = RGBColor(0x2f, 0x9e, 0x8f);
const QUEUED: RGBColor = RGBColor(0xe0, 0x8e, 0x2b);
const INK: RGBColor = RGBColor(0x85, 0x8e, 0x9b);
const GRID: RGBAColor = RGBAColor(0x85, 0x8e, 0x9b, 0.18);
/// In pixels. plotters divides a font's size by 1.24.
const LABEL_SIZE: u32 = 15;
const WIDTH_PER_LABEL: u32 = 90;

type Canvas<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = Result<(), DrawingAreaErrorKind<io::Error>>;

/// Pending and queued, from one sample a second.
pub(super) fn history(samples: &[(u64, u64)], width: u32) -> String {
    let span = samples.len().next_multiple_of(60).max(60) as i32;
    let highest = samples.iter().map(|(pending, queued)| *pending.max(queued)).max();
    draw(width, |canvas| {
        let mut chart = frame(canvas).build_cartesian_2d(-span..0, 0..ceiling(highest))?;
        let ago = |second: &i32| match -second {
            0 => "now".into(),
            seconds => format!("−{}:{:02}", seconds / 60, seconds % 60),
        };
        let mut mesh = chart.configure_mesh();
        mesh.x_labels((canvas.dim_in_pixel().0 / WIDTH_PER_LABEL) as usize).x_label_formatter(&ago);
        styled(&mut mesh).draw()?;
        let seconds = || (1 - samples.len() as i32)..;
        let pending = seconds().zip(samples.iter().map(|(pending, _)| *pending));
        let queued = seconds().zip(samples.iter().map(|(_, queued)| *queued));
        let area = AreaSeries::new(pending, 0, PENDING.mix(0.15));
        chart.draw_series(area.border_style(PENDING.stroke_width(2)))?;
        chart.draw_series(LineSeries::new(queued, QUEUED.stroke_width(2))).map(drop)
    })
}

/// The pool's fee caps, with the base fee as a line.
pub(super) fn fees(bands: &[FeeBand], base_fee: u128, width: u32) -> String {
    let top = ceiling(bands.iter().map(|band| band.count).max());
    let base_step = bands.partition_point(|band| band.from < base_fee);
    draw(width, |canvas| {
        let mut chart = frame(canvas).build_cartesian_2d(0..bands.len(), 0..top)?;
        let gwei = |step: &usize| match bands.get(*step).map_or(0.0, |it| it.from as f64) / 1e9 {
            _ if !step.is_multiple_of(4) || *step == bands.len() => String::new(),
            gwei if gwei >= 10.0 => format!("{gwei:.0}"),
            gwei if gwei >= 0.01 => format!("{gwei:.2}"),
            gwei => format!("{gwei:.1e}"),
        };
        styled(chart.configure_mesh().x_labels(bands.len()).x_label_formatter(&gwei)).draw()?;
        chart.draw_series(bands.iter().map(|band| band.count).enumerate().map(
            |(step, count)| {
                let colour = if step < base_step { QUEUED } else { PENDING };
                let mut bar = Rectangle::new([(step, 0), (step + 1, count)], colour.filled());
                bar.set_margin(0, 0, 1, 1);
                bar
            },
        ))?;
        let line = [(base_step, 0), (base_step, top)];
        chart.draw_series(LineSeries::new(line, INK.stroke_width(2))).map(drop)
    })
}

fn draw(width: u32, chart: impl FnOnce(&Canvas<'_>) -> Drawn) -> String {
    let mut svg = String::new();
    let canvas = SVGBackend::with_string(&mut svg, (width.clamp(240, 2000), HEIGHT));
    let canvas = canvas.into_drawing_area();
    chart(&canvas).and_then(|()| canvas.present()).expect("drawing into a string does no I/O");
    drop(canvas);
    svg
}

fn frame<'a, 'b>(canvas: &'a Canvas<'b>) -> ChartBuilder<'a, 'static, SVGBackend<'b>> {
    let mut frame = ChartBuilder::on(canvas);
    frame.margin_top(8).margin_right(16).x_label_area_size(24).y_label_area_size(52);
    frame
}

fn styled<'a, 'b, 'c, 'd, X, Y>(
    mesh: &'c mut MeshStyle<'a, 'b, X, Y, SVGBackend<'d>>,
) -> &'c mut MeshStyle<'a, 'b, X, Y, SVGBackend<'d>>
where
    X: Ranged<FormatOption = DefaultFormatting>,
    Y: Ranged<FormatOption = DefaultFormatting>,
{
    // plotters never returns if it is asked for no light lines.
    mesh.max_light_lines(1).light_line_style(TRANSPARENT);
    mesh.disable_x_mesh().y_labels(5).bold_line_style(GRID).axis_style(GRID);
    mesh.label_style(("sans-serif", LABEL_SIZE, &INK))
}

/// Leaves some air above the `highest` value.
fn ceiling(highest: Option<u64>) -> u64 {
    (highest.unwrap_or(0) * 11 / 10).max(4) + 1
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The points of the line that has `colour`.
    fn line(svg: &str, colour: RGBColor) -> Vec<(i32, i32)> {
        let stroke = format!(r##"stroke="#{:02X}{:02X}{:02X}""##, colour.0, colour.1, colour.2);
        let element = svg.lines().find(|it| it.starts_with("<polyline") && it.contains(&stroke));
        let points = element.and_then(|it| it.split("points=\"").nth(1)?.split('"').next());
        let points =
            points.unwrap_or_default().split_whitespace().filter_map(|it| it.split_once(','));
        points.map(|(x, y)| (x.parse().unwrap(), y.parse().unwrap())).collect()
    }

    #[test]
    fn each_sample_is_drawn_in_its_place_and_to_scale() {
        let svg = history(&[(0, 40), (40, 0), (20, 20)], 600);
        let (pending, queued) = (line(&svg, PENDING), line(&svg, QUEUED));
        let [(first, bottom), (second, top), (third, middle)] = pending[..] else {
            panic!("{svg}")
        };
        assert!(first < second && second < third && top < bottom);
        assert!(middle.abs_diff(top.midpoint(bottom)) <= 1);
        assert_eq!(queued, [(first, top), (second, bottom), (third, middle)]);
    }

    #[test]
    fn any_history_stays_on_the_canvas_at_any_width() {
        for (asked, width) in [(0, 240), (333, 333), (u32::MAX, 2000)] {
            for (length, pending) in [(0, 0), (2, 1), (61, 7), (600, u64::from(u32::MAX))] {
                let points = line(&history(&vec![(pending, 0); length], asked), PENDING);
                assert_eq!(points.len(), length);
                let is_inside = |(x, y)| (0..width).contains(&x) && (0..HEIGHT as i32).contains(&y);
                assert!(points.into_iter().all(is_inside));
            }
        }
    }
}
