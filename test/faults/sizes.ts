const size = (name: string, usual: number) => Number(process.env[`SANDPEN_TEST_${name}`] ?? usual);

export const KILLS = size('KILLS', 200);
export const CUTS = size('CUTS', 100);
export const SOAK = { boxes: size('BOXES', 2000), commands: size('COMMANDS', 50_000) };
