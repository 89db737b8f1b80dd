export const bridges = {}
