package paint

import (
	"fmt"
	"image"
	"slices"
	"strings"

	"github.com/vkattn/vkattn/tools/viewer/internal/scene"
)

func (p *Painter) requests(area image.Rectangle, v *View) {
	if len(v.Requests) == 0 {
		p.panel(area, "No requests", "press A to add one")
		return
	}
	gap, slots := p.px(10), max(len(v.Requests), 3)
	top := func(i int) int { return area.Min.Y + i*(area.Dy()+gap)/slots }
	for i, r := range v.Requests {
		p.request(box(area.Min.X, top(i), area.Dx(), top(i+1)-top(i)-gap), r, r.ID == v.Selected)
	}
}

func (p *Painter) request(card image.Rectangle, r scene.Request, selected bool) {
	colour := Palette()[r.Colour]
	if selected {
		p.round(card, p.px(10), panel.mix(colour, 170))
		p.round(card.Inset(1), p.px(10)-1, panel.mix(colour, 10))
	} else {
		p.round(card, p.px(10), panel)
	}
	inside := box(card.Min.X+p.px(14), card.Min.Y+p.px(10), card.Dx()-p.px(28), card.Dy()-p.px(16))
	y := inside.Min.Y + p.px(14)
	p.round(box(inside.Min.X, y-p.px(10), p.px(10), p.px(10)), p.px(3), colour)
	x := p.text(p.label, inside.Min.X+p.px(18), y, colour, fmt.Sprint("Request ", r.ID))
	x = p.text(p.small, x+p.px(12), y, muted, string(r.Phase)) + p.px(12)

	facts := fmt.Sprintf("%d tokens in %d blocks", r.Tokens, len(r.Blocks))
	if len(r.Blocks) == 0 {
		facts = "no blocks"
	}
	if r.Reused > 0 {
		facts = fmt.Sprintf("%d tokens reused  ·  %s", r.Reused, facts)
	}
	if r.Parent != 0 {
		facts = fmt.Sprintf("fork of %d  ·  %s", r.Parent, facts)
	}
	p.textRight(p.small, inside.Max.X, y, muted, p.small.fit(facts, inside.Max.X-x))

	inside.Min.Y += p.px(22)
	p.transcript(inside, r, colour)
}

// transcript draws the first line and the last ones that fit: the prompt dim, the output bright.
func (p *Painter) transcript(area image.Rectangle, r scene.Request, cursor Colour) {
	tidy := strings.NewReplacer("\n\n", "\n", "\t", "    ", "\r", "")
	prompt := []rune(tidy.Replace(r.Prompt))
	text := slices.Concat(prompt, []rune(tidy.Replace(r.Output)))
	lineHeight := p.px(18)
	lines := wrap(text, area.Dx()/p.mono.width(" ")-2)
	room := max(0, area.Dy()/lineHeight)
	cut := len(lines) - room
	if cut > 0 && room > 2 {
		lines = slices.Delete(lines, 1, 1+cut)
	} else if cut > 0 {
		lines = lines[cut:]
	}
	for i, line := range lines {
		y := area.Min.Y + i*lineHeight + p.px(14)
		split := min(max(len(prompt), line.from), line.to)
		x := p.text(p.mono, area.Min.X, y, muted.mix(faint, 90), string(text[line.from:split]))
		x = p.text(p.mono, x, y, Ink, string(text[split:line.to]))
		if i == 0 && cut > 0 && room > 2 {
			p.text(p.mono, x, y, faint, " …")
		}
		if i == len(lines)-1 && r.Phase != scene.Done {
			p.fill(box(x+p.px(2), y-p.px(11), p.px(7), p.px(14)), cursor)
		}
	}
}
