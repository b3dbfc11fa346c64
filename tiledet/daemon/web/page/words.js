// Numbers, times and labels as people say them.

export const capitalise = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const pluralise = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

/** Labels can be in any language, so only the commonest English ones get a plural. */
export function formatCount(label, count) {
  if (count === 1) return `1 ${label}`;
  if (label === "person") return `${count} people`;
  if (label === "bus") return `${count} buses`;
  return /^(vehicle|animal|mover|car|truck|bicycle|motorcycle|boat|dog|cat|bird|horse|cow)$/.test(label)
    ? pluralise(count, label)
    : `${count} × ${label}`;
}

export function formatDuration(seconds) {
  if (seconds < 90) return `${Math.max(1, Math.round(seconds))} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86_400)} days`;
}

export const formatTime = (timestamp, timeStyle = "short") => new Date(timestamp * 1000).toLocaleTimeString([], { timeStyle });

export function formatDay(timestamp) {
  const [date, today, yesterday] = [new Date(timestamp * 1000), new Date(), new Date()];
  yesterday.setDate(today.getDate() - 1);
  if (date.toDateString() === today.toDateString()) return "Today";
  if (date.toDateString() === yesterday.toDateString()) return "Yesterday";
  const year = date.getFullYear() === today.getFullYear() ? undefined : "numeric";
  return date.toLocaleDateString([], { weekday: "short", day: "numeric", month: "short", year });
}

export const formatMoment = (timestamp) => `${formatDay(timestamp)}, ${formatTime(timestamp)}`;
export const formatSince = (timestamp) => `since ${formatMoment(timestamp).replace(/^(Today|Yesterday)/, (day) => day.toLowerCase())}`;
export const formatHour = (timestamp) => new Date(timestamp * 1000).toLocaleTimeString([], { hour: "numeric" });

/** The local time, as a datetime-local field holds it. */
export const toFieldValue = (date) => new Date(date - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);

export const WAYS = ["left", "right"];

/** A crossing's `left` or `right` is for one who walks along the line, so an arrow shows its way in the picture. */
export function describeWay(camera, line, way) {
  if (!line) return { arrow: `to its ${way}`, words: `To its ${way}` };
  const [[x1, y1], [x2, y2]] = line.points;
  const [dx, dy] = [(x2 - x1) * (camera.width * camera.pixel_aspect || 16), (y2 - y1) * (camera.height || 9)];
  const eighths = Math.round((Math.atan2(dy, dx) / Math.PI) * 4) + (way === "right" ? 2 : -2);
  const arrow = `${"→↘↓↙←↖↑↗"[(eighths + 8) % 8]}\uFE0E`; // as text, where a phone would make it an emoji
  return { arrow, words: `${arrow} To its ${way}` };
}
