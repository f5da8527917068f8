import { type PointerEvent, useState } from 'react';
import { span } from '../text.js';

const WIDTH = 600;
const HEIGHT = 100;
const SHORTEST_MS = 60_000;

interface PlotProps {
  label: string;
  points: { time: number; value: number }[];
  limit: number;
  /** The limit, in words. */
  of: string;
  format(value: number): string;
}

export function Plot({ label, points, limit, of, format }: PlotProps) {
  const [pointed, setPointed] = useState<number>();
  const first = points[0];
  const last = points.at(-1);
  if (!first || !last) return null;

  const length = Math.max(SHORTEST_MS, last.time - first.time);
  // The scale halves while the peak still fits, or a small box on a large host would draw a flat line.
  const peak = Math.max(limit / 16, ...points.map(({ value }) => value));
  const top = Math.max(peak, limit / 2 ** Math.max(0, Math.floor(Math.log2(limit / peak / 1.1))));
  const xOf = (time: number) => WIDTH * (1 - (last.time - time) / length);
  const line = points.map(({ time, value }) => `${xOf(time)},${HEIGHT * (1 - value / top)}`).join(' ');
  const shown = (pointed !== undefined && points.find(({ time }) => xOf(time) >= pointed)) || last;

  function point({ clientX, currentTarget }: PointerEvent): void {
    const { left, width } = currentTarget.getBoundingClientRect();
    setPointed(((clientX - left) / width) * WIDTH);
  }

  return (
    <figure className="card plot">
      <figcaption>
        <span>{label}</span>
        <strong>{format(shown.value)}</strong>
        <span className="muted">of {of}</span>
        <small>{format(top)}</small>
      </figcaption>
      <svg
        viewBox={`0 0 ${WIDTH} ${HEIGHT}`}
        preserveAspectRatio="none"
        role="img"
        aria-label={`${label} over the last ${span(length / 1000)}`}
        onPointerMove={point}
        onPointerLeave={() => setPointed(undefined)}
      >
        <path className="grid" d={`M0 0H${WIDTH}M0 ${HEIGHT / 2}H${WIDTH}M0 ${HEIGHT}H${WIDTH}`} />
        <polygon points={`${xOf(first.time)},${HEIGHT} ${line} ${WIDTH},${HEIGHT}`} />
        <polyline points={line} />
        {shown !== last && <path className="cursor" d={`M${xOf(shown.time)} 0V${HEIGHT}`} />}
      </svg>
      <div className="axis">
        <small>{span(length / 1000, false)} ago</small>
        <small>{shown === last ? 'now' : new Date(shown.time).toLocaleTimeString()}</small>
      </div>
    </figure>
  );
}
