// The throughput plot: a pair of bars for each minute.

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// A round number that is at least `most`, and whose half is whole.
function axisTop(most) {
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(most, 1)));
  return [2, 4, 6, 8, 10].map((step) => step * magnitude).find((top) => top >= most);
}

function drawPlot(plot, minutes) {
  const { width, height } = plot.getBoundingClientRect();
  const [left, ceiling, floor] = [40, 8, height - 22];
  const top = axisTop(Math.max(...minutes.flatMap((it) => [it.stored, it.delivered])));
  const step = Math.max(width - left, 0) / minutes.length;
  const y = (count) => floor - (count / top) * (floor - ceiling);

  const grid = [0, top / 2, top].flatMap((count) => [
    shape("line", { x1: left, x2: width, y1: y(count), y2: y(count) }),
    shape(
      "text",
      { x: left - 8, y: y(count) + 4, "text-anchor": "end" },
      count.toLocaleString("en", { notation: "compact" }),
    ),
  ]);
  const labelSeconds = width < 600 ? 1200 : 600;
  const bars = minutes.map((minute, index) => {
    const x = left + index * step;
    const bar = (kind, shift) =>
      shape("rect", {
        class: kind, x: x + shift * step, width: 0.38 * step, rx: 1,
        y: y(minute[kind]), height: floor - y(minute[kind]),
      });
    const time = clockTime(minute.start);
    const counts = `${number(minute.stored)} stored, ${number(minute.delivered)} delivered`;
    const hasLabel = minute.start % labelSeconds === 0 && x < width - 30;
    return shape(
      "g", {}, shape("title", {}, `${time}: ${counts}`), bar("stored", 0.1), bar("delivered", 0.5),
      hasLabel ? shape("text", { x, y: height - 4, "text-anchor": "middle" }, time) : "",
    );
  });
  plot.replaceChildren(...grid, ...bars);

  const total = (kind) => number(minutes.reduce((sum, minute) => sum + minute[kind], 0));
  plot.ariaLabel = `In the last hour: ${total("stored")} stored, ${total("delivered")} delivered`;
}
