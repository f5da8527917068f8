/** The rows that the README's chart shows. */
export const CHARTED = {
  pool: { work: 'Create to the first output of `node -v`, from the pool', label: 'A new box' },
  cold: { work: 'The same, with no pool', label: 'A new box, no pool' },
  command: { work: '`echo hi` in a live box, to first output', label: 'A command' },
  burst: { work: '100 creates at once, until each has printed', label: '100 boxes at once' },
};

interface Bars {
  label: string;
  ours: number;
  podman: number;
}

const [WIDTH, LEFT, LONGEST, BAR, ROW, TOP] = [720, 170, 420, 16, 56, 44];
/** Both read on a light page and on a dark one. */
const [OURS, GREY] = ['#2f81f7', '#848d97'];

function timeText(ms: number): string {
  return ms < 1000 ? `${ms.toFixed(ms < 10 ? 1 : 0)} ms` : `${(ms / 1000).toFixed(1)} s`;
}

function bar(y: number, share: number, colour: string, text: string): string {
  const width = Math.round(share * LONGEST);
  return `<rect x="${LEFT}" y="${y}" width="${width}" height="${BAR}" rx="3" fill="${colour}"/>
<text x="${LEFT + width + 8}" y="${y + BAR - 3}" fill="${colour}">${text}</text>`;
}

function pair({ label, ours, podman }: Bars, index: number): string {
  const [y, slower] = [TOP + index * ROW, Math.max(ours, podman)];
  return `<text x="${LEFT - 14}" y="${y + BAR + 7}" text-anchor="end" font-weight="600">${label}</text>
${bar(y, ours / slower, OURS, `Sandpen ${timeText(ours)}`)}
${bar(y + BAR + 4, podman / slower, GREY, `Podman ${timeText(podman)}`)}`;
}

export function drawChart(rows: Bars[]): string {
  const size = `width="${WIDTH}" height="${TOP + rows.length * ROW}"`;
  return `<svg xmlns="http://www.w3.org/2000/svg" ${size} font-family="system-ui, sans-serif" font-size="14" fill="${GREY}">
<title>Sandpen beside Podman</title>
<text x="${LEFT}" y="22">Median time to first output, with Podman on crun. Each pair has its own scale.</text>
${rows.map(pair).join('\n')}
</svg>
`;
}
