// Tells the server this browser's time zone, so that times are read and shown in it.
const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
const isKnown = () => document.cookie.split("; ").includes(`zone=${zone}`);
if (zone && !isKnown()) {
  document.cookie = `zone=${zone}; path=/; samesite=lax; max-age=31536000`;
  const shownOffset = Number(document.documentElement.dataset.offset);
  if (isKnown() && shownOffset !== -new Date().getTimezoneOffset()) location.reload();
}
