/** A set whose members stay for as long as anybody holds them. */
export class RefCounter {
  readonly #counts = new Map<string, number>();

  get ids(): string[] {
    return [...this.#counts.keys()];
  }

  has(id: string): boolean {
    return this.#counts.has(id);
  }

  add(...ids: string[]): Disposable {
    const change = (by: number) => {
      for (const id of ids) {
        const count = (this.#counts.get(id) ?? 0) + by;
        if (count > 0) this.#counts.set(id, count);
        else this.#counts.delete(id);
      }
    };
    change(1);
    return { [Symbol.dispose]: () => change(-1) };
  }
}
