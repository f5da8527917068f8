/** How deep a JSON text nests and how many commas part its values, at a fraction of the memory that parsing takes. */
export function measureJson(json: string): { depth: number; commas: number } {
  let [depth, deepest, commas, inString] = [0, 0, 0, false];
  for (let at = 0; at < json.length; at++) {
    const character = json[at];
    if (character === '"') inString = !inString;
    else if (inString) at += character === '\\' ? 1 : 0;
    else if (character === '{' || character === '[') deepest = Math.max(deepest, ++depth);
    else if (character === '}' || character === ']') depth--;
    else if (character === ',') commas++;
  }
  return { depth: deepest, commas };
}
