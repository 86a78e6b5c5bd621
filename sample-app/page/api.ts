/** For the requests that are safe to repeat. A payment goes through the checkout's intent. */
export async function request(url: string, method = 'GET'): Promise<Response> {
  const response = await fetch(url, { method, signal: AbortSignal.timeout(10_000) });
  if (!response.ok) throw new Error(`${method} /${url} answered ${response.status}.`);
  return response;
}

export async function read<Reply>(url: string): Promise<Reply> {
  return (await request(url)).json() as Promise<Reply>;
}
