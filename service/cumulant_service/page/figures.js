// Numbers as people read them.

// Bounds are rounded outwards, so that what is on the screen is still proved.
export function figure(value, round = Math.round) {
  if (value === null || value === undefined) return "–";
  const decimals = 7 - Math.max(1, Math.ceil(Math.log10(Math.abs(value) + 1)));
  const rounded = round(value * 10 ** decimals) / 10 ** decimals + 0;
  return decimals < -5 ? rounded.toPrecision(7) : rounded.toFixed(Math.max(decimals, 0));
}

export function roundedUp(error) {
  const unit = 10 ** (Math.floor(Math.log10(error || 1)) - 1);
  return String(Number((Math.ceil(error / unit) * unit).toPrecision(2)));
}

export const withError = (value, error) =>
  `${figure(value)} ${error == null ? "(error unknown)" : `± ${roundedUp(error)}`}`;

// Only an impossible state reads 0, and only a certain one 100%.
export function percent(belief, isExact) {
  if (belief === 0) return isExact ? "0" : "≈0";
  if (belief >= 0.9995) return belief >= 1 && isExact ? "100%" : ">99.9%";
  if (belief >= 0.001) return `${(100 * belief).toFixed(1)}%`;
  return `${belief < 1e-6 ? (100 * belief).toExponential(0) : (100 * belief).toPrecision(1)}%`;
}

export const interval = ([lower, upper]) => `${Math.floor(1e5 * lower) / 1e3}% to ${Math.ceil(1e5 * upper) / 1e3}%`;
export const duration = (seconds) => (seconds < 1 ? `${Math.ceil(1000 * seconds)} ms` : `${seconds.toFixed(1)} s`);
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export function observed([name, observation]) {
  const states = [observation].flat().map((each) => (typeof each === "number" ? `#${each}` : each));
  return `${name} = ${states.join(" or ")}`;
}
