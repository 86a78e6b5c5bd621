const ICON = encodeURIComponent(
  '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 16"><rect width="16" height="16" rx="4" fill="#2456c9"/><path d="M4 6h8M4 10h8" stroke="#fff" stroke-width="2"/></svg>',
);

/** Its links are queries on its own address, so they hold under any prefix, proxy or last slash. */
export const DOCUMENT = `<!doctype html>
<html lang="en">
  <head>
    <meta charset="utf-8" />
    <meta name="viewport" content="width=device-width, initial-scale=1" />
    <meta name="color-scheme" content="light dark" />
    <title>Idempotency console</title>
    <link rel="icon" href="data:image/svg+xml,${ICON}" />
    <link rel="stylesheet" href="?asset=style" />
    <script type="module" src="?asset=script"></script>
  </head>
  <body>
    <noscript>The console needs JavaScript.</noscript>
  </body>
</html>
`;
