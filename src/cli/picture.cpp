#include <algorithm>
#include <array>

#include "base/file.h"
#include "cli/conversion.h"
#include "cli/output.h"

// The segments of a conversion as boxes, one under the other, with an arrow from each to those that read it.

namespace tfkiln::cli {
namespace {

constexpr int margin = 20, gap = 32, box_width = 760, line_height = 18, padding = 10;
/// Arrows that pass a box bend out to the right, by up to this much.
constexpr int widest_bend = 120;
constexpr std::size_t most_letters = 100, most_cuts = 8;

/// Names and reasons come from the model, and must stay text.
std::string escaped(std::string_view words) {
  std::string safe;
  for (const char letter : words) {
    if (letter == '<' || letter == '>' || letter == '&') {
      safe += text("&#{};", static_cast<int>(letter));
    } else {
      safe += letter >= ' ' && letter <= '~' ? letter : '?';
    }
  }
  return safe;
}

/// Wrapped, and cut short after three lines.
void add_lines(std::vector<std::string>& lines, std::string_view words) {
  for (int count = 1; words.size() > most_letters; ++count) {
    const std::size_t space = words.rfind(' ', most_letters - 4);
    const std::size_t length = space == std::string_view::npos || space == 0 ? most_letters - 4 : space;
    lines.emplace_back(words.substr(0, length));
    words.remove_prefix(length);
    if (count < 3) continue;
    lines.back() += " ...";
    return;
  }
  lines.emplace_back(words);
}

std::vector<std::string> lines_of(const Segment& segment) {
  std::vector<std::string> lines{
      text("{}: {} op{}", segment.name, segment.op_count, segment.op_count == 1 ? "" : "s")};
  std::vector<std::string> counts;
  for (const auto& [op, count] : segment.ops) counts.push_back(text("{} {}", count, op));
  add_lines(lines, join(counts));
  if (segment.is_engine) add_lines(lines, "takes " + describe(segment.inputs));
  if (!segment.note.empty()) add_lines(lines, segment.note);
  const std::vector<std::string> cuts = describe_cuts(segment);
  for (std::size_t i = 0; i < std::min(cuts.size(), most_cuts); ++i) add_lines(lines, cuts[i]);
  if (cuts.size() > most_cuts) lines.push_back(text("and {} more kinds of cut", cuts.size() - most_cuts));
  return lines;
}

struct Box {
  int top, bottom;

  int middle() const { return (top + bottom) / 2; }
};

Box draw_box(std::string& svg, const Segment& segment, int top) {
  const std::vector<std::string> lines = lines_of(segment);
  const int height = static_cast<int>(lines.size()) * line_height + 2 * padding;
  svg += text("<rect x='{}' y='{}' width='{}' height='{}' rx='6' fill='{}' stroke='#555'/>\n", margin, top,
              box_width, height, segment.is_engine ? "#d9f0d3" : "#fde7c8");
  for (int row = 0; const std::string& line : lines) {
    svg += text("<text x='{}' y='{}'{}>{}</text>\n", margin + padding, top + padding + row * line_height + 13,
                row == 0 ? " font-weight='bold'" : "", escaped(line));
    ++row;
  }
  return {top, top + height};
}

std::string arrow(const Box& from, const Box& to, int distance) {
  constexpr int right = margin + box_width;
  const int bend = right + std::min(widest_bend, 20 * distance);
  const std::string course =
      distance == 1 ? text("M{} {}V{}", margin + box_width / 2, from.bottom, to.top)
                    : text("M{0} {1}C{2} {1} {2} {3} {0} {3}", right, from.middle(), bend, to.middle());
  return text("<path d='{}' fill='none' stroke='#555' marker-end='url(#head)'/>\n", course);
}

}  // namespace

void draw_conversion(const ConversionReport& report, const std::string& path) {
  std::string body = text("<text x='{0}' y='{0}' font-weight='bold'>{1}</text>\n", margin, summarize(report));
  std::vector<Box> boxes;
  int top = 2 * margin;
  for (const Segment& segment : report.segments) {
    top = boxes.emplace_back(draw_box(body, segment, top)).bottom + gap;
  }
  for (std::size_t to = 0; to < boxes.size(); ++to) {
    for (const std::size_t from : report.segments[to].sources)
      body += arrow(boxes[from], boxes[to], static_cast<int>(to - from));
  }
  const std::string svg = text(
      "<svg xmlns='http://www.w3.org/2000/svg' width='{}' height='{}' font-family='monospace' "
      "font-size='12'>\n"
      "<marker id='head' markerWidth='8' markerHeight='8' refX='8' refY='4' orient='auto'>"
      "<path d='M0 0L8 4L0 8z' fill='#555'/></marker>\n<rect width='100%' height='100%' "
      "fill='white'/>\n{}</svg>\n",
      box_width + widest_bend + 2 * margin, top, body);
  write_file(path, std::array{std::string_view(svg)});
}

}  // namespace tfkiln::cli
