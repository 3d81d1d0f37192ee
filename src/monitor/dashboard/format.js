// Figures, times and states in words.

export const MISSING = '–';

// The colour of each state, outcome and log level. The rest are calm.
const TONES = {
  good: ['healthy', 'searching', 'mining', 'serving', 'online', 'accepted', 'generated'],
  warn: ['paused', 'preparing', 'connecting', 'backup', 'stale', 'timed_out', 'warning'],
  bad: ['unhealthy', 'unreachable', 'set-aside', 'failed', 'down', 'offline', 'unpaid', 'rejected', 'refused', 'error'],
};

export const tone = (word) => Object.keys(TONES).find((name) => TONES[name].includes(word)) ?? 'calm';
export const words = (name) => name.replace(/[-_]/g, ' ');
export const count = (number) => number.toLocaleString();
export const digits = (number, most) => number.toLocaleString([], { maximumSignificantDigits: most });
// A line never breaks between the two.
const amount = (figure, unit) => `${figure}\u00a0${unit}`;
export const dotted = (...parts) => parts.filter(Boolean).join(' · ');

// Each of the next four gives null for a figure that is not known.
export const withUnit = (number, unit) => (number == null ? null : amount(Math.round(number), unit));

export function delay(seconds) {
  if (seconds == null) return null;
  return seconds < 1 ? amount(digits(seconds * 1e3, 3), 'ms') : amount(digits(seconds, 3), 's');
}

export function scaled(number, unit = 'H/s', most = 4) {
  if (number == null) return null;
  const step = Math.max(0, Math.min(5, Math.floor(Math.log10(number) / 3)));
  return amount(digits(number / 1000 ** step, most), ['', 'k', 'M', 'G', 'T', 'P'][step] + unit);
}

export function difficulty(number) {
  if (number == null) return null;
  if (number < 1e-4 || number >= 1e9) return number.toExponential(2);
  return number < 100 ? digits(number, 3) : count(Math.round(number));
}

export function duration(seconds) {
  const whole = seconds < 300 ? Math.round(seconds) : 60 * Math.round(seconds / 60);
  const parts = [[whole / 86400, 'd'], [(whole / 3600) % 24, 'h'], [(whole / 60) % 60, 'min'], [whole % 60, 's']];
  const first = parts.findIndex(([part]) => part >= 1);
  if (first < 0) return '0 s';
  const shown = parts.slice(first, first + 2).filter(([part]) => part >= 1);
  return shown.map(([part, unit]) => amount(count(Math.floor(part)), unit)).join(' ');
}

// Times are in seconds since 1970, and are shown in the browser's zone.
const dateOf = (time) => new Date(time * 1000);

export function clock(time, hasSeconds = true) {
  return dateOf(time).toLocaleTimeString([], { timeStyle: hasSeconds ? 'medium' : 'short', hourCycle: 'h23' });
}

export function zone(time) {
  const parts = new Intl.DateTimeFormat([], { timeZoneName: 'short' }).formatToParts(dateOf(time));
  return parts.find((part) => part.type === 'timeZoneName').value;
}

// With its zone, and with its date unless that is today.
export function moment(time) {
  const isToday = dateOf(time).toDateString() === new Date().toDateString();
  const date = isToday ? '' : `${dateOf(time).toLocaleDateString([], { month: 'short', day: 'numeric' })}, `;
  return `${date}${clock(time)} ${zone(time)}`;
}
