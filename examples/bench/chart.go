package main

import (
	"bytes"
	"errors"
	"image/color"
	"math"
	"os"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"

	"github.com/portpool/portpool/drivers/nested"
)

const panelWidth, panelHeight = 12 * vg.Centimeter, 9 * vg.Centimeter

// curves differ in shape too, for readers who cannot tell the colors apart.
var curves = []struct {
	policy string
	color  color.RGBA
	glyph  draw.GlyphDrawer
}{
	{policyKuryr, color.RGBA{213, 94, 0, 255}, draw.PyramidGlyph{}},
	{policyNone, color.RGBA{110, 110, 110, 255}, draw.BoxGlyph{}},
	{policyCold, color.RGBA{0, 114, 178, 255}, draw.CircleGlyph{}},
	{policyWarm, color.RGBA{0, 158, 115, 255}, draw.RingGlyph{}},
}

// saveChart draws the time of the last pod against the size of the burst, a panel for each driver.
func saveChart(path string, all *results) error {
	if path == "" {
		return nil
	}
	plot.DefaultFont = font.Font{Typeface: "Liberation", Variant: "Sans"}
	var panels []*plot.Plot
	for _, driver := range allDrivers {
		bursts := slices.DeleteFunc(all.series(), func(key series) bool { return key.Driver != driver || key.Scenario != scenarioBurst })
		if len(bursts) == 0 {
			continue
		}
		p, err := panel(all, bursts)
		if err != nil {
			return err
		}
		panels = append(panels, p)
	}
	if len(panels) == 0 {
		return errors.New("--svg: no burst was measured, so there is nothing to draw")
	}

	svg := vgsvg.New(panelWidth*vg.Length(len(panels)), panelHeight)
	page := draw.New(svg)
	page.SetColor(color.White)
	page.Fill(page.Path())
	const pad = 4 * vg.Millimeter
	tiles := draw.Tiles{Rows: 1, Cols: len(panels), PadX: 2 * pad, PadLeft: pad, PadRight: pad, PadTop: pad, PadBottom: pad}
	for i, canvas := range plot.Align([][]*plot.Plot{panels}, tiles, page)[0] {
		panels[i].Draw(canvas)
	}
	var text bytes.Buffer
	if _, err := svg.WriteTo(&text); err != nil {
		return err
	}
	return os.WriteFile(path, text.Bytes(), 0o644) //nolint:gosec // Results are for sharing.
}

func panel(all *results, bursts []series) (*plot.Plot, error) {
	p := plot.New()
	p.Title.Text = "Bare metal"
	if bursts[0].Driver == nested.Name {
		p.Title.Text = "Nested in a VM"
	}
	if all.Runs[0].Setup.Cloud == "" {
		p.Title.Text += " (simulated)"
	}
	p.X.Label.Text, p.Y.Label.Text = "Pods started at once", "Seconds until the last has its port"
	p.X.Min, p.Y.Min = 0, 0
	p.X.Tick.Marker, p.Y.Tick.Marker = plot.TickerFunc(roundTicks), plot.TickerFunc(roundTicks)
	p.Legend.Padding = 2
	p.Legend.Top, p.Legend.Left, p.Legend.TextStyle.Font.Size = true, true, 10
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = nil, color.Gray{Y: 230}
	p.Add(grid)

	for _, curve := range curves {
		var points plotter.XYs
		for _, key := range bursts {
			if values := all.values(key, figureLast); key.Policy == curve.policy && len(values) > 0 {
				points = append(points, plotter.XY{X: float64(key.Pods), Y: median(values)})
			}
		}
		if len(points) == 0 {
			continue
		}
		line, marks, err := plotter.NewLinePoints(points)
		if err != nil {
			return nil, err
		}
		line.Color, line.Width, marks.Color, marks.Shape = curve.color, 1.5, curve.color, curve.glyph
		p.Add(line, marks)
		p.Legend.Add(curve.policy, line, marks)
	}
	return p, addLimit(p, all, bursts)
}

// roundTicks steps by 1, 2 or 5 times a power of ten, where the library's own may step by 9.
func roundTicks(low, high float64) []plot.Tick {
	const mostSteps = 7
	power := math.Pow(10, math.Floor(math.Log10((high-low)/mostSteps)))
	factors := []float64{1, 2, 5, 10}
	step := power * factors[slices.IndexFunc(factors, func(f float64) bool { return f == 10 || f*power*mostSteps >= high-low })]
	var ticks []plot.Tick
	for i := math.Ceil(low / step); i*step <= high; i++ {
		ticks = append(ticks, plot.Tick{Value: i * step, Label: number(i * step)})
	}
	return ticks
}

func addLimit(p *plot.Plot, all *results, bursts []series) error {
	var points plotter.XYs
	for _, key := range slices.CompactFunc(slices.Clone(bursts), func(a, b series) bool { return a.Pods == b.Pods }) {
		var limits []float64
		for _, in := range all.rounds() {
			if limit, found := fastestPlain(in, key, figureLast); found {
				limits = append(limits, limit)
			}
		}
		if len(limits) > 0 {
			points = append(points, plotter.XY{X: float64(key.Pods), Y: median(limits)})
		}
	}
	if len(points) == 0 {
		return nil
	}
	marks, err := plotter.NewScatter(points)
	if err != nil {
		return err
	}
	marks.Shape, marks.Radius = draw.CrossGlyph{}, 4
	p.Add(marks)
	p.Legend.Add("fastest plain calls", marks)
	return nil
}
