// The rate over time. Pointer, touch and keyboard each pick a moment, whose figures are read out.

import { byId, fill, withAttributes } from './dom.js';
import { clock, duration, moment, scaled, zone } from './format.js';

const SHORTEST_SPAN = 30;
const TICK_SECONDS = [10, 15, 20, 30, 60, 120, 300, 600, 900, 1200, 1800, 3600];
const TICK_PIXELS = 64;
const LEFT = 70;
const KEY_STEPS = {
  ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, PageDown: -10, PageUp: 10, Home: -Infinity, End: Infinity,
};

const [control, chart] = [byId('chart-control'), byId('chart')];
let status = null;
// What can be picked, in order of time: the points, and the middle of each gap.
let stops = [];
// A time rather than a place, so that it stays on its moment as the chart moves.
let pickedTime = null;
let timeAt = null;

// A Nano server has no shares, and the built-in pool has nothing else.
const hasImplied = () => !status.nano && !status.workers;

function shape(tag, attributes, text = '') {
  const node = withAttributes(document.createElementNS(chart.namespaceURI, tag), attributes);
  node.textContent = text;
  return node;
}

// The first round number that is at least `value`.
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10].find((factor) => factor * power >= value);
}

// The points between one gap and the next, carried on to the gaps' edges.
function runs(history, gaps) {
  const all = [[]];
  const ahead = [...gaps];
  for (const point of history) {
    while (ahead[0]?.end_time <= point.time) {
      const gap = ahead.shift();
      all.at(-1).push({ ...point, time: gap.start_time });
      all.push([{ ...point, time: gap.end_time }]);
    }
    all.at(-1).push(point);
  }
  return all.filter((run) => run.length > 1);
}

// Round times on the browser's clock, as many as have room.
function ticks(start, end, pixels) {
  const step = TICK_SECONDS.find((seconds) => (pixels * seconds) / (end - start) >= TICK_PIXELS) ?? 3600;
  const offset = 60 * new Date(end * 1000).getTimezoneOffset();
  const first = offset + step * Math.ceil((start - offset) / step);
  const times = Array.from({ length: Math.floor((end - first) / step) + 1 }, (_, place) => first + place * step);
  return times.map((time) => [time, clock(time, step < 60)]);
}

function pickedPlace() {
  if (pickedTime == null) return stops.length - 1;
  const distances = stops.map((stop) => (stop.start_time <= pickedTime && pickedTime <= stop.end_time ? 0 : Math.abs(stop.time - pickedTime)));
  return distances.indexOf(Math.min(...distances));
}

function describe(stop) {
  if (!stop) return 'No samples yet';
  if (stop.start_time != null) return `Frozen for ${duration(stop.end_time - stop.start_time)} from ${moment(stop.start_time)}`;
  const implied = hasImplied() ? `, implied ${scaled(stop.implied_hashes_per_second)}` : '';
  return `${moment(stop.time)}: ${status.workers ? '' : 'measured '}${scaled(stop.hashes_per_second)}${implied}`;
}

function draw() {
  if (!status) return;
  const { history } = status;
  const end = Math.max(history.at(-1)?.time ?? status.time, status.gaps.at(-1)?.end_time ?? 0);
  const start = Math.min(history[0]?.time ?? end, end - SHORTEST_SPAN);
  const gaps = status.gaps.filter((gap) => gap.end_time > start);
  stops = [...history, ...gaps.map((gap) => ({ ...gap, time: (gap.start_time + gap.end_time) / 2 }))].sort((a, b) => a.time - b.time);

  const { width, height } = chart.getBoundingClientRect();
  const [top, bottom, right] = [8, height - 22, width - 4];
  const highest = (key) => Math.max(0, ...history.map((point) => point[key]));
  // A lucky share early on must not flatten the measured line.
  const measured = highest('hashes_per_second');
  const step = roundUp(Math.max(1, (1.05 * measured) / 4, Math.min(highest('implied_hashes_per_second'), 1.5 * measured) / 4));
  const x = (time) => LEFT + (right - LEFT) * Math.max(0, (time - start) / (end - start));
  const y = (rate) => bottom - (bottom - top) * Math.min(1, rate / (4 * step));
  const trace = (run, key) => run.map((point) => `${x(point.time).toFixed(1)},${y(point[key]).toFixed(1)}`).join(' ');
  timeAt = (pixel) => start + ((end - start) * (pixel - LEFT)) / (right - LEFT);

  const shapes = [0, 1, 2, 3, 4].flatMap((line) => [
    shape('line', { x1: LEFT, x2: right, y1: y(line * step), y2: y(line * step) }),
    shape('text', { x: LEFT - 8, y: y(line * step) + 4, 'text-anchor': 'end' }, scaled(line * step, 'H/s', 3)),
  ]);
  for (const [time, label] of ticks(start, end, right - LEFT).filter(([time]) => x(time) < width - 26)) {
    shapes.push(shape('line', { x1: x(time), x2: x(time), y1: bottom, y2: bottom + 5 }));
    shapes.push(shape('text', { class: 'tick', x: x(time), y: height - 4, 'text-anchor': 'middle' }, label));
  }
  for (const gap of gaps) {
    const [from, to] = [x(gap.start_time), x(gap.end_time)];
    shapes.push(shape('rect', { class: 'gap', x: from, y: top, width: to - from, height: bottom - top }));
    if (to - from > 44) shapes.push(shape('text', { x: (from + to) / 2, y: y(2.5 * step) + 4, 'text-anchor': 'middle' }, 'frozen'));
  }
  for (const run of runs(history, gaps)) {
    const line = trace(run, 'hashes_per_second');
    shapes.push(shape('polygon', { points: `${x(run[0].time)},${bottom} ${line} ${x(run.at(-1).time)},${bottom}` }));
    if (hasImplied()) shapes.push(shape('polyline', { class: 'implied', points: trace(run, 'implied_hashes_per_second') }));
    shapes.push(shape('polyline', { class: 'measured', points: line }));
  }
  const place = pickedPlace();
  if (pickedTime != null && stops[place]) {
    shapes.push(shape('line', { class: 'cursor', x1: x(stops[place].time), x2: x(stops[place].time), y1: top, y2: bottom }));
  }
  fill(chart, ...shapes);

  const reading = describe(stops[place]);
  fill(byId('reading'), reading);
  fill(byId('zone'), `Times in ${zone(end)}`);
  withAttributes(control, { 'aria-valuemax': Math.max(0, stops.length - 1), 'aria-valuenow': Math.max(0, place), 'aria-valuetext': reading });
}

export function showChart(latest) {
  status = latest;
  draw();
}

function pick(time) {
  pickedTime = time;
  draw();
}

for (const type of ['pointerdown', 'pointermove']) {
  control.addEventListener(type, (event) => pick(timeAt?.(event.clientX - chart.getBoundingClientRect().left)));
}
// A finger hides what it points at, so its pick stays until the next touch elsewhere.
control.addEventListener('pointerleave', (event) => event.pointerType === 'mouse' && pick(null));
addEventListener('pointerdown', (event) => control.contains(event.target) || pick(null));
// A screen reader would otherwise read out every new sample.
control.addEventListener('focus', () => pick(stops[pickedPlace()]?.time));
control.addEventListener('blur', () => pick(null));
control.addEventListener('keydown', (event) => {
  if (event.key === 'Escape') pick(null);
  if (!(event.key in KEY_STEPS) || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  pick(stops[Math.max(0, Math.min(stops.length - 1, pickedPlace() + KEY_STEPS[event.key]))]?.time);
});
new ResizeObserver(draw).observe(control);
