/**
 * xterm writes style sheets and style attributes, which the page's policy forbids, and it takes no nonce. So its sheets
 * get the page's nonce, and its attributes go through the style API. Only script can do either; markup still cannot.
 */
export function admitTerminalStyles(): void {
  const { nonce } = document.querySelector('meta[name=style-nonce]') as HTMLElement;
  const create = document.createElement.bind(document);
  const { setAttribute } = Element.prototype;
  document.createElement = (tag: string, options?: ElementCreationOptions) =>
    tag === 'style' ? Object.assign(create(tag), { nonce }) : create(tag, options);
  HTMLSpanElement.prototype.setAttribute = function (name, value) {
    if (name === 'style') this.style.cssText = value;
    else setAttribute.call(this, name, value);
  };
}
